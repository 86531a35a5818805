package device

import (
	"context"
	"errors"
	"testing"
)

func TestCancelReachesContextsThatAreDerivedBeforeOrAfterIt(t *testing.T) {
	var request lazyContext
	before, cancelBefore := context.WithCancel(&request)
	defer cancelBefore()
	if request.Err() != nil || before.Err() != nil {
		t.Fatalf("with no cancel, the errors are %v and %v", request.Err(), before.Err())
	}
	request.cancel()
	after, cancelAfter := context.WithCancel(&request)
	defer cancelAfter()
	var neverAsked lazyContext
	neverAsked.cancel()
	for i, ctx := range []context.Context{&request, before, after, &neverAsked} {
		<-ctx.Done()
		if !errors.Is(ctx.Err(), context.Canceled) {
			t.Errorf("context %d has the error %v", i, ctx.Err())
		}
	}
}
