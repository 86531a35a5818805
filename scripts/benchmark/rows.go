package main

// rows is the table, in order. A new row is an entry here, and a function that
// prepares its contenders. Rows of the large store come last, as it fills the page cache.
func rows() []row {
	aboutTenfold := []target{atMost(13, aTenth)}
	aboutTheSame := []target{atMost(1.5, tenthOfTheSize)}
	noCPU := []target{ceiling(0.05)} // top shows that as 0.0.
	asFastAsKafka := []target{atLeast(1, kafkaName)}
	return []row{
		{name: "cat file >> log", quick: true, unit: perSecond, prepare: bulkAppend,
			targets: []target{atLeast(0.55, plainFile), atLeast(5, kafkaName)}},
		{name: "cat file >> log at --max-bytes", quick: true, unit: perSecond, prepare: appendAtBudget, targets: []target{atLeast(0.7, noBudget)}},
		{name: "one 100 B write", quick: true, unit: micros, prepare: singleWrites, targets: []target{atMost(1.3, theFloor)}},
		{name: "echo x >> log", quick: true, unit: micros, prepare: echoLoop, targets: []target{atMost(1.4, theFloor)}},
		{name: "64 writers with O_DSYNC", quick: true, unit: thousands, prepare: syncingWriters, targets: []target{atLeast(1, plainFile)}},
		{name: "slowest append during sync log", unit: millis, prepare: appendDuringSync, targets: []target{atMost(0.1, theSync)}},
		{name: "CPU for a record, at 100 writes a second", unit: micros, prepare: cpuPerRecord(100)},
		{name: "CPU for a record, at 1,000 writes a second", quick: true, unit: micros, prepare: cpuPerRecord(1000)},
		{name: "CPU for a record, at 10,000 writes a second", unit: micros, prepare: cpuPerRecord(10_000)},
		{name: "cat log", quick: true, unit: perSecond, prepare: bulkRead, targets: []target{atLeast(0.65, nullMount)}},
		{name: "cat log, a batch for each record", unit: perSecond, prepare: smallBatchRead, targets: []target{atLeast(0.4, nullMount)}},
		{name: "cat log, written a line at a time and packed", quick: true, unit: perSecond, prepare: packedRead(), targets: []target{atLeast(0.9, writtenInBulk)}},
		{name: "cat log, the same with zstd", unit: perSecond, prepare: packedRead(zstdTopic), targets: []target{atLeast(0.9, writtenInBulk)}},
		{name: "cat log.batches", quick: true, unit: perSecond, prepare: batchesRead, targets: []target{atLeast(0.75, nullMount)}},
		{name: "cat log.jsonl", quick: true, unit: perSecond, prepare: jsonlRead, targets: []target{atLeast(0.35, nullMount)}},
		{name: "cat file >> log.jsonl", unit: perSecond, prepare: jsonlAppend, targets: []target{atLeast(3, redisName), atLeast(3, natsName)}},
		{name: "a cat stage with --to", unit: perSecond, prepare: catStage, targets: []target{atLeast(0.5, plainCat)}},
		{name: "zstd append", unit: perSecond, prepare: zstdAppend, targets: []target{atLeast(0.7, codecAlone)}},
		{name: "zstd read", unit: perSecond, prepare: zstdRead, targets: []target{atLeast(0.7, codecAlone)}},

		{name: "wake-up of 1 follower, p50", quick: true, unit: micros, prepare: wakeUp(1, 0.5), targets: []target{atMost(0.8, redisName)}},
		{name: "wake-up of 1 follower, p99", unit: micros, prepare: wakeUp(1, 0.99), targets: []target{atMost(0.8, redisName)}},
		{name: "wake-up of 100 followers, p50", unit: micros, prepare: wakeUp(100, 0.5), targets: []target{atMost(1, redisName)}},
		{name: "wake-up of 100 followers, p99", unit: micros, prepare: wakeUp(100, 0.99), targets: []target{atMost(1, redisName)}},
		{name: "p99.9 of a write during roll, sync and clean", unit: micros, prepare: writesUnderUpkeep, targets: []target{atMost(5, quietLog)}},
		{name: "p99.9 of a write during packing", unit: micros, prepare: writesUnderPacking, targets: []target{atMost(5, quietLog)}},
		{name: "packed size of nginx lines", unit: bytesEach, once: true, prepare: packedSize(nginxLines), targets: []target{atMost(1.12, plainFile)}},
		{name: "packed size of JSON lines", unit: bytesEach, once: true, prepare: packedSize(jsonLines), targets: []target{atMost(1.12, plainFile)}},
		{name: "packed size of nginx lines, with zstd", unit: bytesEach, once: true, prepare: packedSize(nginxLines, zstdTopic), targets: []target{atMost(1.5, gzipName)}},
		{name: "packed size of JSON lines, with zstd", unit: bytesEach, once: true, prepare: packedSize(jsonLines, zstdTopic), targets: []target{atMost(1.5, gzipName)}},
		{name: "compaction", quick: true, unit: perSecond, prepare: compaction, targets: []target{atLeast(0.25, cpName)}},

		{name: "pause at a crash, 1,000 open files in 10 partitions", unit: millis, prepare: pauseAt(crash, 10), targets: []target{ceiling(100)}},
		{name: "pause at a reload, 1,000 open files in 10 partitions", quick: true, unit: millis, prepare: pauseAt(reload, 10), targets: []target{ceiling(100)}},
		{name: "pause at a crash, 1,000 open files in 250 partitions", unit: millis, prepare: pauseAt(crash, 250), targets: []target{ceiling(100)}},
		{name: "pause at a reload, 1,000 open files in 250 partitions", unit: millis, prepare: pauseAt(reload, 250), targets: []target{ceiling(100)}},

		{name: "time from nothing to the first write", unit: millis, prepare: firstWrite(toNewMount)},
		{name: "memory after 3 M records, written and read", unit: mebibytes, once: true, prepare: memoryBesideKafka},
		{name: "cluster: cat file >> log", unit: perSecond, prepare: clusterAppend, targets: []target{atLeast(1, kcatName)}},
		{name: "cluster: first cat log", unit: perSecond, prepare: clusterRead, targets: []target{atLeast(0.7, kcatName)}},

		{name: "listener: produce with kcat", quick: true, unit: perSecond, prepare: bothBrokers(broker.kcatAppender), targets: asFastAsKafka},
		{name: "listener: produce with Kafka's perf tool", unit: perSecond, prepare: bothBrokers(broker.toolAppender), targets: asFastAsKafka},
		{name: "listener: produce whole batches", quick: true, unit: perSecond, prepare: bothBrokers(broker.batchAppender), targets: []target{atLeast(1.5, kafkaName)}},
		{name: "listener: one acknowledged record", unit: micros, prepare: bothBrokers(broker.singleAppender)},
		{name: "listener: small transactions, synced", unit: thousands, prepare: smallTransactions, targets: []target{atLeast(1, kafkaName)}},
		{name: "listener: fetch with kcat", quick: true, unit: perSecond, prepare: bothBrokers(broker.kcatReader), targets: asFastAsKafka},
		{name: "listener: fetch with Kafka's perf tool", unit: perSecond, prepare: bothBrokers(broker.toolReader), targets: asFastAsKafka},
		{name: "listener: fetch whole batches", quick: true, unit: perSecond, prepare: bothBrokers(broker.batchReader), targets: []target{atLeast(1.2, kafkaName)}},
		{name: "listener: CPU for a record, produced and fetched by kcat", unit: micros, prepare: cpuOfListener, targets: []target{atMost(0.4, kafkaName)}},
		{name: "listener: memory after 3 M records, produced and fetched", unit: mebibytes, once: true, prepare: memoryOfListener, targets: []target{atMost(0.1, kafkaName)}},
		{name: "listener: time from nothing to the first record", unit: millis, prepare: firstWrite(toNewListener), targets: []target{atMost(0.02, kafkaName)}},

		{name: "open a random @N, read a record", quick: true, unit: micros, prepare: seeks(byOffset, false), targets: []target{atMost(1, nullMount)}},
		{name: "open a random @ts=, read a record", quick: true, unit: micros, prepare: seeks(byTime, false), targets: []target{atMost(1, nullMount)}},
		{name: "read a time range of 1,000 records, in a log with strays", unit: micros, prepare: rangeAmongStrays},
		{name: "cat TOPIC/log, 16 partitions", quick: true, unit: perSecond, prepare: mergedRead(false), targets: []target{atLeast(0.5, onePartition)}},
		{name: "cat TOPIC/log, 16 partitions that alternate by record", unit: perSecond, prepare: mergedRead(true), targets: []target{atLeast(0.5, onePartition)}},
		{name: "memory of cat TOPIC/log, 1,000 partitions", unit: mebibytes, once: true, prepare: memoryOfMergedRead, targets: []target{ceiling(128)}},
		{name: "open a random one of 10 M keys", unit: micros, prepare: keyLookups, targets: []target{atMost(2, openOffset)}},
		{name: "memory of indexing and listing 10 M keys", unit: mebibytes, once: true, prepare: memoryOfKeys, targets: []target{ceiling(128)}},
		{name: "memory at 1,000 partitions", unit: mebibytes, once: true, prepare: memoryOfPartitions, targets: []target{ceiling(128)}},

		{name: "memory of 500 idle readers of 1 MB records", unit: mebibytes, once: true, prepare: memoryOfIdleReaders, targets: []target{ceiling(128)}},
		{name: "memory of 20 readers of a batch that inflates to 60 MB", unit: mebibytes, prepare: memoryOfInflatingReaders, targets: []target{atMost(1.5, aTenth)}},
		{name: "scaling: tail -n1 of a 20 MB record", unit: millis, prepare: lastLine, targets: aboutTenfold},
		{name: "scaling: make 10,000 partitions", unit: millis, prepare: makingPartitions(0o777), targets: aboutTenfold},
		{name: "scaling: make 10,000 partitions with modes of their own", unit: millis, prepare: makingPartitions(0o700), targets: aboutTenfold},
		{name: "scaling: status of 10,000 partitions", unit: millis, prepare: statusOfPartitions, targets: aboutTenfold},
		{name: "scaling: .metrics of 10,000 partitions", unit: millis, prepare: metricsOfPartitions, targets: aboutTenfold},
		{name: "scaling: paste of 20 logs of one 4 MB batch each", unit: millis, prepare: readingInTurn, targets: aboutTenfold},
		{name: "scaling: a roll under 1,000 followers", unit: millis, prepare: rollsUnderFollowers, targets: aboutTenfold},

		{name: "cost: echo >> TOPIC/log.kv, 10,000 partitions", unit: micros, prepare: routedEcho, targets: aboutTheSame},
		{name: "cost: one record to consume --follow TOPIC, 1,000 partitions", unit: micros, prepare: oneRecordToAFollower, targets: aboutTheSame},
		{name: "cost: a write and TOPIC/@-1, 4,000 segments", unit: micros, prepare: lastOfATopic, targets: aboutTheSame},
		{name: "cost: memory of a log held open through 20,000 segments", unit: mebibytes, once: true, prepare: memoryOfAnOpenLog, targets: aboutTheSame},
		{name: "cost: chown, 10,000 partitions", unit: micros, prepare: changing(chown), targets: aboutTheSame},
		{name: "cost: chmod, 10,000 partitions", unit: micros, prepare: changing(chmod), targets: aboutTheSame},
		{name: "cost: delete-before, 10,000 partitions", unit: micros, prepare: changing(deleteBefore), targets: aboutTheSame},
		{name: "CPU of an idle daemon", quick: true, unit: ofACore, once: true, prepare: idling, targets: noCPU},
		{name: "CPU of 8 idle consume --follow, 300 partitions", unit: ofACore, once: true, prepare: idleFollowers, targets: noCPU},

		{name: "10 GB: memory, written and read", unit: mebibytes, once: true, prepare: memoryOfLargeLog, targets: []target{ceiling(64)}},
		{name: "10 GB: open a random @N", unit: micros, prepare: seeks(byOffset, true), targets: []target{atMost(1.2, smallLog)}},
		{name: "10 GB: open a random @ts=", unit: micros, prepare: seeks(byTime, true), targets: []target{atMost(1.2, smallLog)}},
		{name: "10 GB: memory after a million @N look-ups", unit: mebibytes, once: true, prepare: memoryAfterLookups, targets: []target{ceiling(64)}},
		{name: "10 GB: mount after a clean stop", unit: millis, prepare: mounting, targets: []target{atMost(2, emptyStore)}},
	}
}

// The contenders' names.
const (
	topicfs        = "topicfs"
	nullMount      = "null mount"
	theFloor       = "the floor"
	plainFile      = "plain file"
	redisName      = "Redis"
	natsName       = "JetStream"
	codecAlone     = "codec alone"
	kafkaName      = "Kafka"
	kafkaWithKcat  = "Kafka with kcat"
	kafkaWithTools = "Kafka with its perf tools"
	theSync        = "the sync"
	kcatName       = "kcat"
	cpName         = "cp and a sync"
	plainCat       = "cat log >> log"
	syncedCat      = "the same and a sync"
	gzipName       = "gzip -6"
	writtenInBulk  = "written in bulk"
	quietLog       = "quiet"
	smallLog       = "1 M records"
	aTenth         = "a tenth as much"
	tenthOfTheSize = "a tenth of the size"
	inOrder        = "dates in order"
	noBudget       = "no budget"
	onePartition   = "1 partition"
	openOffset     = "@N"
	emptyStore     = "empty store"
	otherCheckout  = "other checkout"
)
