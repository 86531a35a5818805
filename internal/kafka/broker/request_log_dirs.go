package broker

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"topicfs/engine"
)

// DescribeLogDirs, versions 0 to 5, gives the data directory with the size of each partition's logs. It leaves
// out a partition that is not in the directory, or cannot be loaded.
//
// AlterReplicaLogDirs, versions 0 to 2, can only move a partition to where it is.
func init() {
	register(kmsg.DescribeLogDirs, 0, 5, describing((*connection).describeLogDirs))
	register(kmsg.AlterReplicaLogDirs, 0, 2, (*connection).alterReplicaLogDirs)
}

func (c *connection) describeLogDirs(request *kmsg.DescribeLogDirsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.DescribeLogDirsResponse)
	dir := kmsg.NewDescribeLogDirsResponseDir()
	dir.Dir = c.Store.Dir()
	dir.TotalBytes, dir.UsableBytes = c.diskSpace()
	isAsked := map[string]bool{}
	for _, topic := range request.Topics {
		if _, err := c.Store.Topic(topic.Topic); err != nil {
			continue
		}
		for _, number := range topic.Partitions {
			isAsked[pathOf(topic.Topic, number)] = true
		}
	}
	isWanted := func(path string) bool { return request.Topics == nil || isAsked[path] }
	for _, t := range c.Store.Topics() {
		if sizes := c.partitionSizes(t, isWanted); len(sizes) > 0 {
			dir.Topics = append(dir.Topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: t.Name(), Partitions: sizes})
		}
	}
	response.Dirs = append(response.Dirs, dir)
	return response
}

func (c *connection) partitionSizes(t *engine.Topic, isWanted func(path string) bool) (sizes []kmsg.DescribeLogDirsResponseDirTopicPartition) {
	for _, number := range t.Partitions() {
		if !isWanted(pathOf(t.Name(), int32(number))) {
			continue
		}
		if log, err := t.Partition(c.ctx, number); err == nil {
			sizes = append(sizes, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: int32(number), Size: log.Meters().DiskBytes})
		}
	}
	return sizes
}

// diskSpace returns the size of the data directory's filesystem and the room on it, or -1 for unknown. Neither
// is more than the disk budget allows.
func (s *Server) diskSpace() (total, usable int64) {
	var disk unix.Statfs_t
	if err := unix.Statfs(s.Store.Dir(), &disk); err != nil {
		return -1, -1
	}
	total = int64(disk.Blocks * uint64(disk.Frsize))
	usable = int64(disk.Bavail * uint64(disk.Frsize))
	if used, limit := s.Store.DiskUse(); limit > 0 {
		return min(total, limit), min(usable, max(0, limit-used))
	}
	return total, usable
}

func (c *connection) alterReplicaLogDirs(request *kmsg.AlterReplicaLogDirsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.AlterReplicaLogDirsResponse)
	checkPartition := c.partitionChecker()
	for _, dir := range request.Dirs {
		for _, topic := range dir.Topics {
			result := kmsg.AlterReplicaLogDirsResponseTopic{Topic: topic.Topic}
			numbers := distinct(topic.Partitions)
			for _, number := range numbers {
				err := checkPartition(topic.Topic, number)
				if dir.Dir != c.Store.Dir() {
					err = refuse(kerr.LogDirNotFound, "topicfs has one log directory, %s", c.Store.Dir())
				}
				result.Partitions = append(result.Partitions, kmsg.AlterReplicaLogDirsResponseTopicPartition{Partition: number, ErrorCode: c.code(topic.Topic, err)})
			}
			response.Topics = append(response.Topics, result)
		}
	}
	return response
}
