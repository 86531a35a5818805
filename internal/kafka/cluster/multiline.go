package cluster

import (
	"maps"
	"regexp"

	"topicfs/internal/syntax/settings"
)

// Kafka refuses a setting that it does not know. So multiline.start is kept on this host, in the store's
// topic, as owners and modes are. Until the store has that topic, the value is that of --set.

func (t *topic) multilineStart() *regexp.Regexp {
	if local, err := t.c.store.Topic(t.name); err == nil {
		return local.Settings().MultilineStart
	}
	return t.c.defaultMultiline
}

// ownMultiline returns the value that is set on the topic itself, or "".
func (t *topic) ownMultiline() string {
	local, err := t.c.store.Topic(t.name)
	if err != nil {
		return ""
	}
	return local.OwnConfig()[settings.MultilineStart]
}

// withMultiline returns the cluster's settings with multiline.start among them, if it is set.
func (t *topic) withMultiline(config map[string]string) map[string]string {
	own := map[string]string{settings.MultilineStart: t.ownMultiline()}
	start := settings.Value(settings.MultilineStart, t.c.store.Defaults(), own)
	if start == "" || config == nil {
		return config
	}
	config = maps.Clone(config)
	config[settings.MultilineStart] = start
	return config
}

func (t *topic) setMultiline(start string) error {
	local, err := t.ensureLocal()
	if err != nil {
		return err
	}
	return local.Configure(map[string]string{settings.MultilineStart: start})
}

// forgetMultiline keeps a removed topic's value from passing to a new topic of its name.
func (t *topic) forgetMultiline() error {
	if t.ownMultiline() == "" {
		return nil
	}
	local, err := t.c.store.Topic(t.name)
	if err != nil {
		return err
	}
	return local.Configure(map[string]string{settings.MultilineStart: ""})
}
