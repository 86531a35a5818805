// Package tree does what all the files of a mount have in common: finding names, opening and closing,
// locks, waiting, and outliving the process. It knows no FUSE, and no kind of file. Package fs turns each
// request of the kernel into one call here, and package node has the kinds.
//
//	Node      what a name stands for, such as a log or a config     node.go
//	Handle    the state of one open of a node                       handle.go
//	Entry     a name, with the node that it was found to stand for  entry.go
//	OpenFile  an entry, with a handle                               open.go
//
// The tree does not remember entries. The front end does, and offers the old one at each look-up. A call
// that fails returns an errno, and by then its cause is in .errors.
//
// A close comes in two steps. Flush is the close of any descriptor: the caller gets its result, but it ends
// nothing. Release is the last close: it stores the unfinished line, but it comes after close(2) has returned,
// and nobody gets its result. close_order.go keeps later operations from overtaking it.
//
// Entries, open files and locks are saved in a handover.Store at each change, so that another process can take
// them over whenever this one dies. See save_entry.go and save_file.go.
//
// OpenFile.mu is taken before Entry.mu, and an entry's mu before its parent's. No lock is held while an
// operation waits for another file's last close.
package tree
