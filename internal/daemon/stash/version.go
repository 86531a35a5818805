package stash

// Version names the layout of all that one worker leaves to the next: the log in log.go, the
// kinds below, what each kind's owner puts in its values, and the keeper's messages and state.
// A reload hands these from one release to another. So any change needs a new Version, and
// the new release must go on reading the older ones.
const Version = 2
