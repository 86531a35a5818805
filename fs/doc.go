// Package fs shows a store as a FUSE filesystem. It is not for use outside this module.
//
// It is only the kernel's protocol. What each path is and does is in internal/tree, and a
// handler here decodes a request, makes one call on the tree, and encodes the answer.
//
//	mount.go     mounting and detaching
//	raw.go       requests about names, and how long the kernel may cache the answers
//	file_ops.go  requests about open files, and the flags that they are opened with
//	inodes.go    the ids by which the kernel knows the tree's entries, and their eviction
//	reply.go     sending what was read, from memory or by splice
//
// It speaks go-fuse's raw protocol, because the node API drops flags that the tree needs,
// such as O_SYNC on a write. Its one lock, inodeTable.mu, is taken last, and only briefly.
package fs
