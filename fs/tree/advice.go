package tree

import (
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/internal/data/admit"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/format"
)

// People paste advice. So a command here deletes no more than its reader tried to, and names its
// partition, since a bare ctl would be that of whichever one the shell is in.

// advice says what a user at a shell can do about an error from the layers below,
// which know nothing of flags or of the mount's files.
var advice = []struct {
	about error
	text  string
}{
	{engine.ErrLocked, "stop that one, or choose another directory with --data"},
	{partition.ErrNoCursor, "`touch cursors/NAME` makes one"},
	{partition.ErrHasRecords, "`echo delete-before end > TOPIC/N/ctl` deletes them"},
	{partition.ErrOpenTransaction, "copy the rest of it to log.replica, or give it up with `echo abort-transactions > TOPIC/N/ctl`"},
	{partition.ErrFailed, "check the disk, then mount again"},
	{admit.ErrNoKey, "write to log.kv or log.jsonl"},
	{admit.ErrKeepsOffsets, "copy it through log.replica, or its records through log.jsonl"},
	{datadir.ErrDiskFull, "make room, or delete records with retention.bytes or delete-before"},
	{datadir.ErrOverQuota, "`topicfs reload --max-bytes SIZE` changes the limit"},
	{datadir.ErrBrokerDir, "read it with --read-only, or take it over with --adopt"},
	{datadir.ErrPartitionDir, "give --data its parent"},
	{datadir.ErrOtherContent, "choose an empty directory with --data"},
	{datadir.ErrReplica, "mount it with --brokers or --read-only, or choose another directory with --data"},
	{datadir.ErrNoReplica, "choose another directory with --data"},
	{datadir.ErrNoLogs, "name the directory given to --data, not the mount point"},
	{datadir.ErrNotAdopted, "a broker's must first be mounted with --adopt"},
	{datadir.ErrUnsyncable, "check the disk, or mount with --read-only"},
	{datadir.ErrDefaultsLost, "to delete older records again, mount with --set retention.ms=AGE"},
	{datadir.ErrSettingsLost, "write its config to change that"},
	{datadir.ErrShortSegment, "run topicfs verify"},
}

// ErrorText is how an error reads to a user: its cause, and then any advice.
func ErrorText(err error) string {
	text := err.Error()
	for _, a := range advice {
		if errors.Is(err, a.about) {
			text += "; " + a.text
		}
	}
	return text
}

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
