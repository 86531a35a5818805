package settings

import (
	"cmp"
	"strconv"
	"strings"
	"syscall"

	"topicfs/internal/sys/fault"
)

// This file has the settings as Kafka's protocol spells them.

// CheckFromClient is Check for a value from a Kafka client. As in Kafka, numbers have no units, words have
// one case, and an empty value is an empty list. So what works here works on a cluster too.
func CheckFromClient(key, value string) (canonical string, err error) {
	if key == MultilineStart {
		return "", fault.New(syscall.EINVAL, "%s acts only on lines that are written to a mount; write it to the topic's config file", key)
	}
	value = strings.TrimSpace(value)
	typ := table[key].typ
	if typ == List && value == "" {
		return Check(key, EmptyList)
	}
	canonical, err = Check(key, value)
	if err != nil {
		return "", err
	}
	if value == "" {
		return "", fault.New(syscall.EINVAL, "%s needs a value", key)
	}
	_, notWhole := strconv.ParseInt(value, 10, 64)
	if (typ == Int || typ == Long) && notWhole != nil || typ == String && value != canonical || typ == List && ForClient(strings.ToLower(value)) != value {
		return "", fault.New(syscall.EINVAL, "cannot set %s to %.80q: Kafka spells that %.80q", key, value, ForClient(canonical))
	}
	return canonical, nil
}

// ForClient returns a canonical value as Kafka spells it.
func ForClient(value string) string {
	if value == EmptyList {
		return ""
	}
	return value
}

// Definition is what Kafka tells its clients about a setting, whatever its value.
type Definition struct {
	Key  string
	Type Type
	// Default is empty if the setting is shown only when it is set.
	Default string
	// BrokerKey is the broker's setting that gives the default, or "" if there is none.
	BrokerKey string
	// IsStoreWide means that only the broker has the setting.
	IsStoreWide bool
}

var definitions = define()

// Definitions returns every setting of Kafka's, sorted by key. The caller must not change the list.
func Definitions() []Definition { return definitions }

// sameInBroker are the settings that a broker has under the same name.
var sameInBroker = []string{
	"compression.type", "compression.gzip.level", "compression.lz4.level", "compression.zstd.level", "max.decompressed.message.bytes",
	"min.insync.replicas", "unclean.leader.election.enable", NumPartitions, AutoCreateTopics,
}

func define() (all []Definition) {
	brokerKeys := map[string]string{}
	for _, key := range sameInBroker {
		brokerKeys[key] = key
	}
	for name, meant := range brokerNames {
		if meant.unitMs == 0 {
			brokerKeys[meant.key] = name
		}
	}
	for _, key := range keys {
		s := table[key]
		if s.typ == 0 {
			continue
		}
		all = append(all, Definition{Key: key, Type: s.typ, Default: s.defaultValue(), BrokerKey: brokerKeys[key], IsStoreWide: s.isStoreWide})
	}
	return all
}

// TypeOf returns a setting's type, or 0 if Kafka has no such setting.
func TypeOf(key string) Type { return table[key].typ }

// Value returns one setting as the last of the layers to have it gives it, or else its default.
func Value(key string, layers ...map[string]string) string {
	return cmp.Or(merge(layers)[key], table[key].defaultValue())
}
