// Package fs shows a store as a FUSE filesystem. It is not for use outside this module.
//
// It is only the kernel's protocol. What each path is and does is in fs/tree, and a
// handler here makes one call on the tree, and encodes the answer. The loop that reads the
// requests and sends the replies is in fs/device.
//
//	mount.go     mounting and detaching, or taking over a keeper's mount
//	raw.go       requests about names, and how long the kernel may cache the answers
//	file_ops.go  requests about open files, and the flags that they are opened with
//	inodes.go    the entries that the kernel knows, and their eviction
//
// It speaks go-fuse's raw protocol, because the node API drops flags that the tree needs,
// such as O_SYNC on a write. Its one lock, inodeTable.mu, is held only briefly.
package fs
