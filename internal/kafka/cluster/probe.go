package cluster

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/engine"
)

// Probe returns an error unless opts lead to the cluster of which store is a replica. The store may be read-only.
func Probe(store *engine.Store, opts Options) error {
	client, err := kgo.NewClient(opts.clientOptions()...)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	c := &Cluster{opts: opts, store: store, client: client}
	response, err := c.askAnyBroker(ctx, nil)
	if err != nil {
		return err
	}
	return c.checkIdentity(response)
}
