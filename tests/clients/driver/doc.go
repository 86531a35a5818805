// Package driver lets a test work other people's Kafka clients. Each client has a small program in a
// directory below this one. `scripts/clients fetch` gets the clients, at the versions that are pinned there.
//
// A program's arguments are the broker's address and any KEY=VALUE settings for its consumer. A client
// keeps its defaults otherwise, except that a new group starts at the earliest record.
//
// A program reads one command from each line, and answers with a line: "ok", and then any words.
// If a command fails, the program ends, and says why on standard error.
//
//	create TOPIC COUNT [KEY=VALUE...]  makes a topic with that many partitions and these settings
//	grow TOPIC COUNT                   adds partitions, up to that many
//	delete TOPIC
//	topics                             answers TOPIC/PARTITIONS for each topic
//	setting TOPIC KEY                  answers its value
//	groups                             answers GROUP/MEMBERS for each group
//	produce TOPIC/KEY/VALUE...         waits until the broker has taken them; one producer serves all commands
//	join GROUP TOPIC...                starts a consumer that commits what it gets
//	poll                               waits a moment, and answers TOPIC/PARTITION/OFFSET/KEY/VALUE for each new record
//	leave                              closes the consumer
//
// The programs for Java and franz-go have no commands for administration, which other tests cover.
// A few commands are only for some clients:
//
//	assign TOPIC                       starts a consumer of partition 0 with no group (Java, confluent-kafka, franz-go)
//	reset GROUP TOPIC earliest|latest  calls resetOffsets (KafkaJS)
//	fetch TOPIC                        calls Client.Fetch for partition 0, and answers as poll does (kafka-go)
//
// Java, confluent-kafka and KafkaJS also have transactions, all under one transactional id:
//
//	begin TOPIC/KEY/VALUE...           begins one, and waits until the broker has taken these records
//	forward GROUP TOPIC OFFSET         adds an offset for partition 0, as the consumer's member of that group
//	abort
//	commit                             answers "committed", or else "refused"; the next begin then has a new producer
package driver
