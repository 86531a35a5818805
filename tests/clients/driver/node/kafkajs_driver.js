// Drives KafkaJS. The commands are described in ../doc.go.
const readline = require("node:readline");
const timers = require("node:timers/promises");
const { ConfigResourceTypes, Kafka } = require("kafkajs");

// KafkaJS would log to standard output, which is for the answers.
const logCreator = () => (entry) => console.error(entry.label, JSON.stringify(entry.log));
const kafka = new Kafka({ brokers: [process.argv[2]], logCreator });
const admin = kafka.admin();
const producer = kafka.producer();
const consumed = [];
let consumer;
let transactor;
let transaction;

async function send(sender, records) {
  const topicMessages = records.map((record) => {
    const [topic, key, value] = record.split("/");
    return { topic, messages: [{ key, value }] };
  });
  await sender.sendBatch({ topicMessages });
}

const commands = {
  async create(topic, partitions, ...settings) {
    const configEntries = settings.map((setting) => {
      const [name, value] = setting.split("=");
      return { name, value };
    });
    await admin.createTopics({ topics: [{ topic, numPartitions: Number(partitions), configEntries }] });
  },

  async grow(topic, partitions) {
    await admin.createPartitions({ topicPartitions: [{ topic, count: Number(partitions) }] });
  },

  async delete(topic) {
    await admin.deleteTopics({ topics: [topic] });
  },

  async topics() {
    const { topics } = await admin.fetchTopicMetadata({ topics: await admin.listTopics() });
    return topics.map((topic) => `${topic.name}/${topic.partitions.length}`);
  },

  async setting(topic, key) {
    const resource = { type: ConfigResourceTypes.TOPIC, name: topic, configNames: [key] };
    const { resources } = await admin.describeConfigs({ resources: [resource] });
    return resources[0].configEntries.map((entry) => entry.configValue);
  },

  async groups() {
    const listed = await admin.listGroups();
    const described = await admin.describeGroups(listed.groups.map((group) => group.groupId));
    return described.groups.map((group) => `${group.groupId}/${group.members.length}`);
  },

  async produce(...records) {
    await send(producer, records);
  },

  async begin(...records) {
    if (!transactor) {
      transactor = kafka.producer({ transactionalId: "driver", idempotent: true, maxInFlightRequests: 1 });
      await transactor.connect();
    }
    transaction = await transactor.transaction();
    await send(transaction, records);
  },

  async forward(consumerGroupId, topic, offset) {
    await transaction.sendOffsets({ consumerGroupId, topics: [{ topic, partitions: [{ partition: 0, offset }] }] });
  },

  async abort() {
    await transaction.abort();
  },

  async commit() {
    try {
      await transaction.commit();
      return ["committed"];
    } catch (error) {
      if (error.type !== "INVALID_PRODUCER_EPOCH") {
        throw error;
      }
      transactor = undefined;
      return ["refused"];
    }
  },

  async join(groupId, ...topics) {
    consumer = kafka.consumer({ groupId });
    await consumer.connect();
    await consumer.subscribe({ topics, fromBeginning: true });
    await consumer.run({
      async eachMessage({ topic, partition, message }) {
        consumed.push([topic, partition, message.offset, message.key, message.value].join("/"));
      },
    });
  },

  async poll() {
    await timers.setTimeout(100);
    return consumed.splice(0);
  },

  async leave() {
    await consumer.disconnect();
  },

  async reset(groupId, topic, end) {
    await admin.resetOffsets({ groupId, topic, earliest: end === "earliest" });
  },
};

async function main() {
  await admin.connect();
  await producer.connect();
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [command, ...words] = line.split(" ");
    const answer = await commands[command](...words);
    console.log(["ok", ...(answer ?? [])].join(" "));
  }
  process.exit(); // The open connections would keep it running.
}

main();
