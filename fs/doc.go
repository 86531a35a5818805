// Package fs answers the kernel's FUSE requests for one mount.
//
// It only translates. Package device reads the requests and sends the replies, and package tree
// says what each path is and does. A handler here makes one call on the tree, and encodes the answer.
//
//	server.go    taking a mount over, serving it, and closing it
//	raw.go       requests about names, and how long the kernel may cache the answers
//	file_ops.go  requests about open files, and the flags that they are opened with
//	inodes.go    the entries that the kernel knows, and their eviction
//
// The mount itself belongs to another process, the keeper, which hands it from one worker to the
// next. So a [Server] always starts by taking over whatever the last worker left.
//
// The handlers use go-fuse's raw interface, because its node interface drops flags that the tree
// needs, such as O_SYNC on a write.
package fs
