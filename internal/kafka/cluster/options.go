package cluster

import (
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"topicfs/internal/kafka/clientconfig"
)

// Profile is what a user says of a cluster, as plain data that can go to another process.
type Profile struct {
	Brokers      []string      `cbor:"brokers,omitempty"`
	Topics       []string      `cbor:"topics,omitempty"`
	ReplicaBytes int64         `cbor:"replica_bytes,omitempty"`
	ReplicaSince time.Duration `cbor:"replica_since,omitempty"`
	// ClientConfig is the content of the file that --client-config names, and Files that of the files which it names.
	ClientConfig []byte             `cbor:"client_config,omitempty"`
	Files        clientconfig.Files `cbor:"files,omitempty"`
}

// Options returns the options that the profile stands for, and the lines of ClientConfig that have no effect.
func (p *Profile) Options() (o Options, ignored []string, err error) {
	o = Options{Topics: p.Topics, ReplicaBytes: p.ReplicaBytes, ReplicaSince: p.ReplicaSince}
	if len(p.ClientConfig) > 0 {
		o.Config, err = clientconfig.Parse(p.ClientConfig, p.Files)
	}
	o.Client = append(o.Client, kgo.SeedBrokers(p.Brokers...))
	return o, o.Ignored, err
}

// Options says which cluster to show, and how much of it to keep.
type Options struct {
	// Config says how to connect, and how long to wait. Its Client must name the brokers.
	clientconfig.Config
	// Topics, if set, are patterns as in path.Match. Other topics are hidden.
	Topics []string
	// ReplicaBytes and ReplicaSince, unless zero, bound each partition's replica.
	ReplicaBytes int64
	ReplicaSince time.Duration
	// ReadUncommitted must have the same value as in the store's options.
	ReadUncommitted bool
	// Resuming means that the mount is in use, so a cluster that now refuses it must not end it.
	Resuming bool
	// Report is told of faults that no call returns.
	Report func(path string, err error)
}

// StartHint returns advice for someone who asks for records older than a replica's start. It is empty if
// replicas have no bounds.
func (o Options) StartHint() string {
	var flags []string
	if o.ReplicaBytes > 0 {
		flags = append(flags, "--replica-bytes")
	}
	if o.ReplicaSince > 0 {
		flags = append(flags, "--replica-since")
	}
	if flags == nil {
		return ""
	}
	return "if the cluster still has it, mount again with a larger " + strings.Join(flags, " and ")
}

func (o Options) clientOptions() []kgo.Opt {
	// OffsetCommit and OffsetFetch take topics by name up to version 9. Later versions need topic ids, which
	// not every broker gives.
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.OffsetCommit.Int16(), 9)
	versions.SetMaxKeyVersion(kmsg.OffsetFetch.Int16(), 9)
	// These are the last versions in which a client adds partitions to a transaction itself; see holder.
	versions.SetMaxKeyVersion(kmsg.AddPartitionsToTxn.Int16(), 3)
	versions.SetMaxKeyVersion(kmsg.TxnOffsetCommit.Int16(), 4)
	versions.SetMaxKeyVersion(kmsg.EndTxn.Int16(), 4)
	return slices.Concat([]kgo.Opt{
		kgo.ClientID("topicfs"), kgo.RequiredAcks(kgo.AllISRAcks()), kgo.DialTimeout(requestTimeout / 2), kgo.MaxVersions(versions),
		kgo.RequestRetries(3), kgo.RetryBackoffFn(func(int) time.Duration { return retryPause }),
		kgo.MetadataMinAge(10 * time.Millisecond), kgo.DisableClientMetrics(),
	}, o.Client)
}
