// Package tree says what each path of a mount is, and what it does. It knows no FUSE.
// A front end turns each request into one call on a Tree or an OpenFile, and gets back
// an errno, whose cause is by then in .errors.
//
//	/                       rootDir
//	  .errors, .metrics     personalFile
//	  .daemon               daemonFile
//	  TOPIC/                topicDir
//	    config              configFile
//	    log, @RANGE, latest topicFile, or followFile with .follow
//	    keys/KEY            keysDir, and textFile or viewFile
//	    N/                  partitionDir
//	      log, @RANGE       viewFile, or followFile with .follow
//	      start, end, stats textFile
//	      ctl, log.replica  ctlFile, copyFile
//	      log@N             conditionalFile
//	      cursors/NAME      cursorsDir, cursorFile
//	      segments/BASE     segmentsDir, viewFile
//
// A node is what a name stands for, and a handle is the state of one open of a node.
// node.go has the interfaces of both, and each kind is in a dir_, file_ or handle_ file.
// A node's fields never change unless it says so, and OpenFile.mu guards a handle's.
// An Entry ties a name to a node, and an OpenFile ties an Entry to a handle. The tree does
// not remember entries. The front end does, and offers the old one at each look-up.
//
// Closing comes in two steps. Flush is the close of any descriptor: the caller gets its
// result, but it ends nothing. Release is the last close: it stores the unfinished line,
// but comes late, and nobody gets its result. close_order.go keeps others from overtaking it.
//
// Entries and open files are kept in the stash, so that another process can take them over:
// see save_entry.go, save_file.go and progress.go.
//
// docs/architecture.md has the order of the locks. Waiting for another file's last close
// is done with no lock held.
package tree
