# scripts/package runs nfpm in a directory that holds one archive's files.
name: topicfs
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: utils
priority: optional
maintainer: The topicfs maintainers
description: |
  Kafka-format log that you use as files
  A FUSE filesystem that shows a durable, indexed log as ordinary files,
  with no broker and no client library.
depends:
  - fuse3
umask: 0o022
scripts:
  postinstall: ../postinstall
  preremove: ../preremove
  postremove: ../postremove
contents:
  - { src: topicfs, dst: /usr/bin/topicfs }
  - { src: ../bin/topicfs, dst: /usr/sbin/umount.fuse.topicfs, type: symlink }
  - { src: topicfs.service, dst: /usr/lib/systemd/system/topicfs.service }
  - { src: topicfs-loggers.target, dst: /usr/lib/systemd/system/topicfs-loggers.target }
  - { src: logger.conf, dst: /usr/share/topicfs/logger.conf }
  - { src: topicfs.1.gz, dst: /usr/share/man/man1/topicfs.1.gz }
  - { src: topicfs.bash, dst: /usr/share/bash-completion/completions/topicfs }
  - { src: topicfs.zsh, dst: /usr/share/zsh/vendor-completions/_topicfs }
  - { src: topicfs.fish, dst: /usr/share/fish/vendor_completions.d/topicfs.fish }
  - { src: README.md, dst: /usr/share/doc/topicfs/README.md }
  - { src: docs, dst: /usr/share/doc/topicfs/docs, type: tree }
