// Package node has the kinds of name in a mount, one kind to a file.
//
//	/                          dir_root.go
//	  .errors, .metrics        file_personal.go
//	  .daemon                  file_daemon.go
//	  .nudge/                  dir_alias.go
//	  @RANGE                   file_several.go
//	  A,B/                     dir_several.go
//	    @RANGE                 file_several.go
//	  TOPIC/                   dir_topic.go
//	    config                 file_config.go
//	    log, @RANGE, latest    file_topic.go
//	    NAME.follow            file_topic_follow.go
//	    member=GROUP           file_member.go
//	    log+NAME               file_within.go
//	    ctl                    file_ctl.go
//	    cursors/NAME           dir_topic_cursors.go, file_topic_cursor.go
//	    keys/                  dir_keys.go
//	      KEY                  file_text.go, or file_range.go if its value is large
//	    N/                     dir_partition.go
//	      log                  file_log.go, or file_unreadable.go if a cluster refuses to be read
//	      @RANGE               file_range.go
//	      NAME.follow          file_follow.go
//	      start, end, stats    file_text.go
//	      log@OFFSET           file_conditional.go
//	      log+NAME             file_within.go
//	      log.replica          file_copy.go
//	      ctl                  file_ctl.go
//	      cursors/NAME         dir_cursors.go, file_cursor.go, cursor_point.go
//	        transaction=NAME   file_transaction.go, transaction.go
//	      current              file_current.go, followers.go
//	      segments/BASE        dir_segments.go, file_segment.go
//
// The assertions at the top of each file list the interfaces of package tree that the kind has. Its Traits say how
// it is listed and watched, its Rights whose mode it obeys, and its Save how it outlives the process. The handle_
// files have the handles that several kinds share. records.go, the topic files and several_records.go have what
// they share about reading one partition, a whole topic and several. The merged_ files serve both of the last two.
// routing.go takes what is written to a topic to its partitions.
//
// To add a kind, write its file and return it from its directory's Lookup.
//
// A node's fields never change unless a comment says what guards them. A handle needs no lock of its own.
package node
