package broker

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine/txn"
	"topicfs/internal/syntax/settings"
)

// This file lists and checks settings for the requests that have them. What --set has saved counts as the
// broker's static configuration.

type (
	setting = kmsg.DescribeConfigsResponseResourceConfig
	synonym = kmsg.DescribeConfigsResponseResourceConfigConfigSynonym
)

// hasNoDefaultSynonym are the settings for which Kafka lists no broker's default. For instance, it gives a default
// to log.retention.hours, and none to log.retention.ms.
var hasNoDefaultSynonym = []string{"flush.ms", "retention.ms", "segment.ms", "segment.jitter.ms"}

// describeSetting gives a value with every place that sets it, the one that counts first. own and storeWide may be empty.
func describeSetting(name string, d settings.Definition, value, own, storeWide string) setting {
	s := setting{Name: name, Value: new(settings.ForClient(value)), ConfigType: kmsg.ConfigType(d.Type), Source: kmsg.ConfigSourceDefaultConfig}
	add := func(name, value string, source kmsg.ConfigSource) {
		s.ConfigSynonyms = append(s.ConfigSynonyms, synonym{Name: name, Value: new(settings.ForClient(value)), Source: source})
		s.Source = s.ConfigSynonyms[0].Source
	}
	if own != "" {
		add(d.Key, own, kmsg.ConfigSourceDynamicTopicConfig)
	}
	if storeWide != "" {
		add(cmp.Or(d.BrokerKey, d.Key), storeWide, kmsg.ConfigSourceStaticBrokerConfig)
	}
	if d.BrokerKey != "" && !slices.Contains(hasNoDefaultSynonym, d.Key) {
		add(d.BrokerKey, d.Default, kmsg.ConfigSourceDefaultConfig)
	}
	s.IsDefault = s.Source == kmsg.ConfigSourceDefaultConfig
	return s
}

// topicSettings lists a topic's settings. shown is its config, and own is the part that it sets itself.
func (s *Server) topicSettings(shown, own map[string]string) (list []setting) {
	defaults := s.Store.Defaults()
	for _, d := range settings.Definitions() {
		if value := cmp.Or(shown[d.Key], d.Default); value != "" && !d.IsStoreWide {
			list = append(list, describeSetting(d.Key, d, value, own[d.Key], defaults[d.Key]))
		}
	}
	return list
}

// brokerSettings lists the defaults for topics, and the facts about a broker that tools look at.
func (c *connection) brokerSettings() (list []setting) {
	defaults := c.Store.Defaults()
	for _, d := range settings.Definitions() {
		if d.BrokerKey != "" {
			list = append(list, describeSetting(d.BrokerKey, d, settings.Value(d.Key, defaults), "", defaults[d.Key]))
		}
	}
	addFact := func(name string, typ settings.Type, value string) {
		list = append(list, describeSetting(name, settings.Definition{Key: name, Type: typ}, value, "", value))
	}
	address := "PLAINTEXT://" + net.JoinHostPort(c.host, strconv.Itoa(int(c.port)))
	addFact("advertised.listeners", settings.List, address)
	addFact("authorizer.class.name", settings.String, "")
	addFact("broker.id", settings.Int, strconv.Itoa(nodeID))
	addFact("default.replication.factor", settings.Int, "1")
	addFact("delete.topic.enable", settings.Boolean, strconv.FormatBool(!c.ReadOnly()))
	addFact("log.cleaner.enable", settings.Boolean, strconv.FormatBool(!c.ReadOnly()))
	addFact("log.dirs", settings.List, c.Store.Dir())
	addFact("node.id", settings.Int, strconv.Itoa(nodeID))
	addFact("offsets.topic.replication.factor", settings.Short, "1")
	addFact("process.roles", settings.List, "broker,controller")
	addFact("transaction.max.timeout.ms", settings.Int, strconv.FormatInt(txn.MaxTimeout.Milliseconds(), 10))
	addFact("transaction.state.log.min.isr", settings.Int, "1")
	addFact("transaction.state.log.replication.factor", settings.Short, "1")
	addFact("transactional.id.expiration.ms", settings.Int, strconv.FormatInt(txn.NameLifetime.Milliseconds(), 10))
	for i := range list {
		list[i].ReadOnly = true
	}
	return list
}

func checkBrokerName(name string) error {
	if name != strconv.Itoa(nodeID) {
		return refuse(kerr.InvalidRequest, "topicfs is one broker, number %d, and not %.80q", nodeID, name)
	}
	return nil
}

// checkSettings returns the canonical form of the settings that a client gives.
func checkSettings(given map[string]*string) (map[string]string, error) {
	checked := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if given[key] == nil {
			return nil, refuse(kerr.InvalidConfig, "%.80s needs a value", key)
		}
		value, err := settings.CheckFromClient(key, *given[key])
		if err != nil {
			return nil, refusal{kerr.InvalidConfig, err}
		}
		checked[key] = value
	}
	return checked, nil
}

// checkTogether refuses a topic's own settings if they contradict each other.
func (s *Server) checkTogether(own map[string]string) error {
	if set := settings.Resolve(s.Store.Defaults(), own); set.MinCompactionLagMs > set.MaxCompactionLagMs {
		return refuse(kerr.InvalidConfig, "min.compaction.lag.ms (%d) is above max.compaction.lag.ms (%d)", set.MinCompactionLagMs, set.MaxCompactionLagMs)
	}
	return nil
}
