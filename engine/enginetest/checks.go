package enginetest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"topicfs/internal/testenv"
)

// ErrorOf drops a call's first result.
func ErrorOf[T any](_ T, err error) error { return err }

// TB is what testing.T and rapid.T share.
type TB interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
	Context() context.Context
}

// Sized chooses a loop's size, since the race detector makes each turn ten times as slow.
func Sized[T any](full, underRace T) T {
	if testenv.Race {
		return underRace
	}
	return full
}

// Must ends the test at an error.
func Must(t TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("unexpected error: %v", err)
	}
}

// WantError ends the test unless err matches want, which may be nil.
func WantError(t TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

// WantEqual ends the test unless got is want.
func WantEqual[T comparable](t TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %.300s, want %.300s", what, fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
	}
}

// WantSlice is WantEqual for slices.
func WantSlice[T comparable](t TB, what string, got, want []T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
