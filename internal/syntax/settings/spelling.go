package settings

import (
	"strconv"
	"strings"
	"syscall"

	"topicfs/internal/sys/fault"
)

// brokerName is a name that a broker's server.properties has for one of the settings.
type brokerName struct {
	key string
	// unitMs is the length of the unit that the name implies, if that is not the setting's own.
	unitMs int64
}

var brokerNames = map[string]brokerName{
	"log.retention.ms":                    {key: "retention.ms"},
	"log.retention.minutes":               {"retention.ms", minute},
	"log.retention.hours":                 {"retention.ms", hour},
	"log.retention.bytes":                 {key: "retention.bytes"},
	"log.roll.ms":                         {key: "segment.ms"},
	"log.roll.hours":                      {"segment.ms", hour},
	"log.segment.bytes":                   {key: "segment.bytes"},
	"log.segment.delete.delay.ms":         {key: "file.delete.delay.ms"},
	"log.index.size.max.bytes":            {key: "segment.index.bytes"},
	"log.index.interval.bytes":            {key: "index.interval.bytes"},
	"message.max.bytes":                   {key: "max.message.bytes"},
	"log.flush.interval.ms":               {key: "flush.ms"},
	"log.flush.interval.messages":         {key: "flush.messages"},
	"log.message.timestamp.after.max.ms":  {key: "message.timestamp.after.max.ms"},
	"log.cleanup.policy":                  {key: "cleanup.policy"},
	"log.cleaner.delete.retention.ms":     {key: "delete.retention.ms"},
	"log.cleaner.min.compaction.lag.ms":   {key: "min.compaction.lag.ms"},
	"log.cleaner.max.compaction.lag.ms":   {key: "max.compaction.lag.ms"},
	"log.cleaner.min.cleanable.ratio":     {key: "min.cleanable.dirty.ratio"},
	"log.message.timestamp.before.max.ms": {key: "message.timestamp.before.max.ms"},
	"log.message.timestamp.type":          {key: "message.timestamp.type"},
	"log.roll.jitter.ms":                  {key: "segment.jitter.ms"},
	"log.roll.jitter.hours":               {"segment.jitter.ms", hour},
	"log.preallocate":                     {key: "preallocate"},
	"log.local.retention.ms":              {key: "local.retention.ms"},
	"log.local.retention.bytes":           {key: "local.retention.bytes"},
	"log.remote.copy.lag.ms":              {key: "remote.copy.lag.ms"},
	"log.remote.copy.lag.bytes":           {key: "remote.copy.lag.bytes"},
}

// assignment is one KEY=VALUE, under the setting's own name and in its canonical form.
type assignment struct {
	key, value string
	unitMs     int64  // the unit that its name implies, as in brokerName
	spelled    string // KEY=VALUE as it was written, but without spaces and quotes
}

// overrides reports whether a replaces an earlier assignment to the same setting. As in Kafka, the name
// with the finer unit wins, whatever the order. With equal units the later one wins.
func (a assignment) overrides(earlier assignment) bool {
	return earlier.key == "" || a.unitMs <= earlier.unitMs
}

type checker func(key, value string) (canonical string, err error)

// parseAssignment takes a key in any case or under a broker's name, and a value in quotes.
func parseAssignment(check checker, text string) (assignment, error) {
	key, value, found := strings.Cut(text, "=")
	if !found {
		return assignment{}, fault.New(syscall.EINVAL, "%.80q has no \"=\"; write KEY=VALUE, such as retention.ms=7d, or KEY= for the default", text)
	}
	a := assignment{key: strings.ToLower(strings.TrimSpace(key)), value: strings.TrimSpace(value)}
	if !table[a.key].isVerbatim {
		a.value = strings.TrimSpace(withoutQuotes(a.value))
	}
	a.spelled = a.key + "=" + a.value
	var err error
	if name, ok := brokerNames[a.key]; ok {
		a.value, err = inOwnUnit(a.key, a.value, name.unitMs)
		if err != nil {
			return assignment{}, err
		}
		a.key, a.unitMs = name.key, name.unitMs
	}
	a.value, err = check(a.key, a.value)
	return a, err
}

func isQuoted(value string) bool {
	return len(value) >= 2 && value[0] == value[len(value)-1] && (value[0] == '"' || value[0] == '\'')
}

func withoutQuotes(value string) string {
	if isQuoted(value) {
		return value[1 : len(value)-1]
	}
	return value
}

// inOwnUnit converts a count of minutes or hours to milliseconds. -1 means no limit in every unit.
func inOwnUnit(name, value string, unitMs int64) (string, error) {
	if unitMs == 0 || value == "" || value == "-1" {
		return value, nil
	}
	count, err := strconv.ParseUint(value, 10, 31)
	if err != nil {
		return "", fault.New(syscall.EINVAL, "cannot set %s to %.80q: it takes a whole number, or -1; for other units, set %s", name, value, brokerNames[name].key)
	}
	return strconv.FormatInt(int64(count)*unitMs, 10), nil
}

// Assignments gathers KEY=VALUE texts that are to take effect together.
type Assignments map[string]assignment

// Add parses text and checks it as CheckDefault does.
func (all Assignments) Add(text string) error {
	a, err := parseAssignment(CheckDefault, text)
	if err != nil {
		return err
	}
	all.put(a)
	return nil
}

func (all Assignments) put(a assignment) {
	if a.overrides(all[a.key]) {
		all[a.key] = a
	}
}

// Changes returns each setting's canonical value, "" for the default.
func (all Assignments) Changes() map[string]string {
	changes := make(map[string]string, len(all))
	for key, a := range all {
		changes[key] = a.value
	}
	return changes
}
