package monitor

import (
	"errors"

	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/internal/data/admit"
	"topicfs/internal/data/datadir"
)

type remedy struct {
	about error
	text  string
}

// advice says what a user at a shell can do about an error. The packages that raise the errors cannot,
// because they know nothing of flags or of the mount's files.
//
// People paste these commands. So each deletes no more than its reader tried to, and gives the whole path
// of ctl, since a bare ctl would be that of whichever partition the shell is in.
var advice = []remedy{
	{engine.ErrLocked, "stop that one, or choose another directory with --data"},
	{engine.ErrHasPartitions, "`topicfs rm TOPIC` does that, and asks before it deletes records"},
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

// adviceWithoutMount takes the place of any advice that needs a mount. An empty text gives none.
var adviceWithoutMount = map[error]string{
	engine.ErrHasPartitions:      "",
	partition.ErrNoCursor:        "",
	partition.ErrHasRecords:      "",
	partition.ErrOpenTransaction: "only a mount can finish that copy, or give it up",
	partition.ErrFailed:          "check the disk, then start topicfs again",
	admit.ErrNoKey:               "",
	admit.ErrKeepsOffsets:        "",
	datadir.ErrDiskFull:          "make room, or delete records with retention.bytes or kafka-delete-records",
	datadir.ErrOverQuota:         "to change the limit, start topicfs again with another --max-bytes",
	datadir.ErrReplica:           "serve it with --read-only, or choose another directory with --data",
	datadir.ErrNotAdopted:        "a broker's must first be taken over with --adopt",
	datadir.ErrUnsyncable:        "check the disk, or serve it with --read-only",
	datadir.ErrDefaultsLost:      "to delete older records again, start topicfs with --set retention.ms=AGE",
	datadir.ErrSettingsLost:      "set them again to change that, as with kafka-configs",
}

// ErrorText returns an error as a user should see it: the cause, followed by any advice.
func ErrorText(err error) string { return withAdvice(err, nil) }

// ErrorTextWithoutMount is ErrorText for a user of `topicfs serve`.
func ErrorTextWithoutMount(err error) string { return withAdvice(err, adviceWithoutMount) }

func withAdvice(err error, replacements map[error]string) string {
	text := err.Error()
	for _, a := range advice {
		if replacement, ok := replacements[a.about]; ok {
			a.text = replacement
		}
		if a.text != "" && errors.Is(err, a.about) {
			text += "; " + a.text
		}
	}
	return text
}
