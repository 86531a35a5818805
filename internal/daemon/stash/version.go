package stash

// Version numbers the layout of all that one worker leaves to the next. A program refuses to take
// over from a daemon that has another Version, and its user must then unmount and mount once.
//
// Adding or dropping a tagged field needs no new Version. Changing the log's format (log.go), or
// the meaning of a handover.Kind, a field or one of the keeper's messages, does.
const Version = 4
