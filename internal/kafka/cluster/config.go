package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
)

// unknownSettings stand in for those that the cluster has not told. They refuse no record that it might take.
var unknownSettings = settings.ResolveNearest(map[string]string{
	"max.message.bytes": strconv.Itoa(math.MaxInt32), "message.timestamp.after.max.ms": strconv.Itoa(math.MaxInt64),
})

var errSettingsDenied = errors.New("this account may not read the settings (DescribeConfigs), so the replica is not compacted, " +
	"and may keep records that the cluster has compacted away; batches are split as the cluster refuses them")

// describe reads all of the topic's settings from the cluster, keeps them, and applies them to the
// replicas. own is those that are set on the topic itself, not inherited from the broker.
func (t *topic) describe() (all, own map[string]string, err error) {
	all = map[string]string{}
	own = map[string]string{}
	asked := time.Now()
	err = t.ask(t.c.ctx, "read the topic's settings", func(ctx context.Context) error {
		responses, err := t.c.admin.DescribeTopicConfigs(ctx, t.name)
		for _, response := range responses {
			err = errors.Join(err, withMessage(response.Err, response.ErrMessage))
			for _, c := range response.Configs {
				all[c.Key] = c.MaybeValue()
				if c.Source == kmsg.ConfigSourceDynamicTopicConfig {
					own[c.Key] = c.MaybeValue()
				}
			}
		}
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	t.configMu.Lock()
	if t.config == nil || asked.After(t.configAt) { // The answer to a later request may have come first.
		t.config = all
		t.resolved = settings.ResolveNearest(all)
		t.configAt = asked
	}
	latest := t.config
	t.configMu.Unlock()
	return all, own, t.configureReplicas(latest)
}

// Config reads the settings from the cluster. In an outage it returns the last that were read.
func (t *topic) Config() (map[string]string, error) {
	all, _, err := t.describe()
	if last, _ := t.lastConfig(); err != nil && last != nil && t.c.unreachable() != nil {
		return t.withMultiline(last), nil
	}
	return t.withMultiline(all), err
}

func (t *topic) lastConfig() (map[string]string, time.Time) {
	t.configMu.Lock()
	defer t.configMu.Unlock()
	return t.config, t.configAt
}

// currentSettings returns the settings, and first reads them again if they are old. If that fails, it
// returns the last known ones, or unknownSettings, with the error.
func (t *topic) currentSettings() (settings.Settings, error) {
	_, at := t.lastConfig()
	var err error
	if time.Since(at) > watchInterval/2 {
		_, _, err = t.describe()
		if errors.Is(err, kerr.TopicAuthorizationFailed) {
			// A user may be allowed to use a topic but not to see its settings, so this is no error.
			t.configMu.Lock()
			t.configAt = time.Now()
			err = nil
			t.configMu.Unlock()
			if at.IsZero() {
				t.c.opts.Report(t.name, fault.New(syscall.EACCES, "%w", errSettingsDenied))
			}
		}
	}
	t.configMu.Lock()
	defer t.configMu.Unlock()
	return t.resolved, err
}

// CheckSetting converts units, such as 7d, if topicfs knows the setting, and then has the cluster validate
// the value. What topicfs refuses is sent unchanged if the cluster has a setting of that name.
func (t *topic) CheckSetting(key, value string) (string, error) {
	canonical, err := settings.Check(key, value)
	if key == settings.MultilineStart {
		return canonical, err
	}
	if err != nil {
		config, _ := t.lastConfig()
		if _, theirs := config[key]; !theirs {
			return "", err
		}
		canonical = value
	}
	return canonical, t.alter(map[string]string{key: canonical}, t.c.admin.ValidateAlterTopicConfigs)
}

type alterer func(context.Context, []kadm.AlterConfig, ...string) (kadm.AlterConfigsResponses, error)

func (t *topic) alter(changes map[string]string, send alterer) error {
	var configs []kadm.AlterConfig
	for key, value := range changes {
		if value == "" {
			configs = append(configs, kadm.AlterConfig{Op: kadm.DeleteConfig, Name: key})
		} else {
			configs = append(configs, kadm.AlterConfig{Op: kadm.SetConfig, Name: key, Value: new(settings.ForClient(value))})
		}
	}
	return t.ask(t.c.ctx, "change the topic's settings", func(ctx context.Context) error {
		responses, err := send(ctx, configs, t.name)
		for _, response := range responses {
			err = errors.Join(err, withMessage(response.Err, response.ErrMessage))
		}
		return err
	})
}

// Configure changes the cluster first, so that nothing changes here if the cluster refuses.
func (t *topic) Configure(changes map[string]string) error {
	forCluster := maps.Clone(changes)
	delete(forCluster, settings.MultilineStart)
	if len(forCluster) > 0 {
		if err := t.configureCluster(forCluster); err != nil {
			return err
		}
	}
	if start, isChanged := changes[settings.MultilineStart]; isChanged {
		return t.setMultiline(start)
	}
	return nil
}

func (t *topic) configureCluster(changes map[string]string) error {
	if err := t.alter(changes, t.c.admin.AlterTopicConfigs); err != nil {
		return err
	}
	t.c.awaitAllBrokers(func(ctx context.Context, broker *kgo.Broker) (bool, error) {
		return t.hasSettings(ctx, broker, changes)
	})
	_, _, err := t.describe()
	return err
}

// hasSettings reports whether a broker has the topic's own settings as given. An empty value is one that is not set.
func (t *topic) hasSettings(ctx context.Context, broker *kgo.Broker, wanted map[string]string) (bool, error) {
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: t.name}}
	response, err := request.RequestWith(ctx, broker)
	if err != nil || len(response.Resources) != 1 {
		return false, cmp.Or(err, errNoAnswer)
	}
	own := map[string]string{}
	for _, c := range response.Resources[0].Configs {
		if c.Source == kmsg.ConfigSourceDynamicTopicConfig && c.Value != nil {
			own[c.Name] = *c.Value
		}
	}
	for key, value := range wanted {
		if plainValue(own[key]) != plainValue(settings.ForClient(value)) {
			return false, kerr.ErrorForCode(response.Resources[0].ErrorCode)
		}
	}
	return true, nil
}

// plainValue normalizes a setting's value for comparison, since a broker may report 1.0 where it was given
// 1.
func plainValue(value string) string {
	if number, err := strconv.ParseFloat(value, 64); err == nil {
		return fmt.Sprint(number)
	}
	return strings.ToLower(strings.ReplaceAll(value, " ", ""))
}

// Stage applies the changes at once, because a cluster cannot save them for later. The function that it
// returns restores the old values.
func (t *topic) Stage(changes map[string]string) (func() error, error) {
	_, own, err := t.describe()
	if err != nil {
		return nil, err
	}
	own[settings.MultilineStart] = t.ownMultiline()
	before := map[string]string{}
	for key := range changes {
		before[key] = own[key]
	}
	return func() error { return t.Configure(before) }, t.Configure(changes)
}

func (t *topic) configureReplicas(config map[string]string) error {
	local, err := t.c.store.Topic(t.name)
	if err != nil || local.Origin() != t.origin {
		return nil //nolint:nilerr // The topic has no replicas to configure.
	}
	wanted := t.c.replicaSettings(config)
	have := local.Config()
	maps.DeleteFunc(wanted, func(key, value string) bool { return have[key] == value })
	if len(wanted) == 0 {
		return nil
	}
	return local.Configure(wanted)
}

// replicaSettings returns the local settings for the replicas of a topic with this config. They are
// compacted like the topic, but local retention only enforces ReplicaBytes and ReplicaSince. The topic's
// own retention reaches them through followStart.
func (c *Cluster) replicaSettings(config map[string]string) map[string]string {
	set := settings.ResolveNearest(config)
	set.Delete = true
	set.RetentionMs = -1
	set.RetentionBytes = -1
	if bound := c.opts.ReplicaBytes; bound > 0 {
		// Retention keeps up to one segment too many, and another is written between its runs. So leave
		// room for two segments of an eighth of the bound each.
		set.RetentionBytes = bound / 4 * 3
		set.SegmentBytes = max(1024, min(set.SegmentBytes, bound/8))
	}
	if since := c.opts.ReplicaSince.Milliseconds(); since > 0 {
		set.RetentionMs = since
		set.SegmentMs = max(1, min(set.SegmentMs, since/4))
	}
	result := set.Map()
	maps.DeleteFunc(result, func(key, _ string) bool { return IsHostSetting(key) })
	return result
}

// IsHostSetting reports whether a replica takes a setting from --set, and not from its topic.
func IsHostSetting(key string) bool {
	return key == "flush.ms" || key == "flush.messages" || key == "file.delete.delay.ms" || key == settings.MultilineStart
}
