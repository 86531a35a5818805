"""Drives confluent-kafka, and so librdkafka. The commands are described in ../doc.go."""

import sys

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewPartitions, NewTopic, ResourceType

PATIENCE_SECONDS = 30


def pairs(words: list[str]) -> dict[str, str]:
    return dict(word.split("=", 1) for word in words)


def text(data: bytes | None) -> str:
    return (data or b"").decode()


def send(producer: Producer, records: tuple[str, ...]) -> None:
    errors: list[KafkaError] = []

    def note_error(error: KafkaError | None, _: Message) -> None:
        if error:
            errors.append(error)

    for record in records:
        topic, key, value = record.split("/")
        producer.produce(topic, key=key, value=value, on_delivery=note_error)
    waiting = producer.flush(PATIENCE_SECONDS)
    if waiting or errors:
        raise RuntimeError(f"{waiting} records got no answer, and others got {errors}")


class Driver:
    consumer: Consumer
    transactor: Producer | None = None

    def __init__(self, brokers: str, consumer_settings: list[str]) -> None:
        self.brokers = brokers
        self.admin = AdminClient({"bootstrap.servers": brokers})
        self.producer = Producer({"bootstrap.servers": brokers})
        self.consumer_settings = {
            "bootstrap.servers": brokers,
            "auto.offset.reset": "earliest",
            **pairs(consumer_settings),
        }

    def create(self, topic: str, partitions: str, *settings: str) -> None:
        self.admin.create_topics([NewTopic(topic, int(partitions), config=pairs(list(settings)))])[topic].result()

    def grow(self, topic: str, partitions: str) -> None:
        self.admin.create_partitions([NewPartitions(topic, int(partitions))])[topic].result()

    def delete(self, topic: str) -> None:
        self.admin.delete_topics([topic])[topic].result()

    def topics(self) -> list[str]:
        topics = self.admin.list_topics(timeout=PATIENCE_SECONDS).topics
        return [f"{name}/{len(topic.partitions)}" for name, topic in topics.items()]

    def setting(self, topic: str, key: str) -> list[str]:
        resource = ConfigResource(ResourceType.TOPIC, topic)
        return [self.admin.describe_configs([resource])[resource].result()[key].value]

    def groups(self) -> list[str]:
        listed = self.admin.list_consumer_groups().result().valid
        described = self.admin.describe_consumer_groups([group.group_id for group in listed])
        return [f"{name}/{len(group.result().members)}" for name, group in described.items()]

    def produce(self, *records: str) -> None:
        send(self.producer, records)

    def begin(self, *records: str) -> None:
        if self.transactor is None:
            settings = {"bootstrap.servers": self.brokers, "transactional.id": "driver"}
            # With the default, send_offsets_to_transaction hangs after a broker's restart, Kafka's too.
            self.transactor = Producer({**settings, "metadata.recovery.strategy": "none"})
            self.transactor.init_transactions(PATIENCE_SECONDS)
        self.transactor.begin_transaction()
        send(self.transactor, records)

    def forward(self, _group: str, topic: str, offset: str) -> None:
        offsets = [TopicPartition(topic, 0, int(offset))]
        self.begun().send_offsets_to_transaction(offsets, self.consumer.consumer_group_metadata(), PATIENCE_SECONDS)

    def abort(self) -> None:
        self.begun().abort_transaction(PATIENCE_SECONDS)

    def commit(self) -> list[str]:
        try:
            self.begun().commit_transaction(PATIENCE_SECONDS)
        except KafkaException as refusal:
            if not refusal.args[0].fatal():
                raise
            self.transactor = None
            return ["refused"]
        return ["committed"]

    def begun(self) -> Producer:
        if self.transactor is None:
            raise RuntimeError("no transaction has begun")
        return self.transactor

    def join(self, group: str, *topics: str) -> None:
        self.consumer = Consumer({**self.consumer_settings, "group.id": group})
        self.consumer.subscribe(list(topics))

    def assign(self, topic: str) -> None:
        # This client wants a group's name even if it neither joins nor commits.
        self.consumer = Consumer({**self.consumer_settings, "group.id": "unused", "enable.auto.commit": False})
        self.consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])

    def poll(self) -> list[str]:
        records = []
        for message in self.consumer.consume(num_messages=1000, timeout=0.1):
            if message.error():
                print(message.error(), file=sys.stderr)
                continue
            place = f"{message.topic()}/{message.partition()}/{message.offset()}"
            records.append(f"{place}/{text(message.key())}/{text(message.value())}")
        return records

    def leave(self) -> None:
        self.consumer.close()


def main() -> None:
    driver = Driver(sys.argv[1], sys.argv[2:])
    for line in sys.stdin:
        command, *arguments = line.split()
        answer = getattr(driver, command)(*arguments)
        print("ok", *(answer or []), flush=True)


if __name__ == "__main__":
    main()
