package tree

import (
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"

	"topicfs/internal/data/format"
)

// whyNotUnlinked is the refusal to remove a file, with the way to get what its removal was meant to.
func whyNotUnlinked(dir *Entry, name string) string {
	const refusal = "the file cannot be removed"
	deleteOlder := func(partition *Entry) string {
		return fmt.Sprintf("%s; records go only from the start: `echo delete-before OFFSET > %s/ctl` deletes all below OFFSET", refusal, partition.path)
	}
	switch dir.node.(type) {
	case *keysDir:
		return fmt.Sprintf("%s; a tombstone deletes the key: `%s`", refusal, tombstoneCommand(dir.Parent.path, name))
	case *segmentsDir:
		return deleteOlder(dir.Parent)
	case *partitionDir:
		if name == "log" {
			return fmt.Sprintf("%s; `echo delete-before end > %s/ctl` deletes all of its records", refusal, dir.path)
		}
		if strings.HasPrefix(name, "@") {
			return deleteOlder(dir)
		}
	case *topicDir:
		if name == "config" {
			return refusal + "; writing KEY= to it gives a setting its default"
		}
	}
	return refusal + "; only cursors can"
}

var plainKey = regexp.MustCompile(`^\w[\w.:@-]*$`)

// tombstoneCommand returns a shell command that deletes the key with that file name.
func tombstoneCommand(topic, name string) string {
	key := format.KeyOfName(name)
	if plainKey.Match(key) {
		return fmt.Sprintf(`echo '{"key":"%s","value":null}' >> %s/log.jsonl`, key, topic)
	}
	return fmt.Sprintf(`echo '{"key_base64":"%s","value":null}' >> %s/log.jsonl`, base64.StdEncoding.EncodeToString(key), topic)
}
