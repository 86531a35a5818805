"""Drives aiokafka. The commands are described in ../doc.go."""

import asyncio
import sys

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType


def text(data: bytes | None) -> str:
    return (data or b"").decode()


class Driver:
    consumer: AIOKafkaConsumer

    def __init__(self, brokers: str) -> None:
        self.brokers = brokers
        self.admin = AIOKafkaAdminClient(bootstrap_servers=brokers)
        self.producer = AIOKafkaProducer(bootstrap_servers=brokers)

    async def create(self, topic: str, partitions: str, *settings: str) -> None:
        configs = dict(setting.split("=", 1) for setting in settings)
        await self.admin.create_topics([NewTopic(topic, int(partitions), 1, topic_configs=configs)])

    async def grow(self, topic: str, partitions: str) -> None:
        await self.admin.create_partitions({topic: NewPartitions(int(partitions))})

    async def delete(self, topic: str) -> None:
        await self.admin.delete_topics([topic])

    async def topics(self) -> list[str]:
        return [f"{topic['topic']}/{len(topic['partitions'])}" for topic in await self.admin.describe_topics()]

    async def setting(self, topic: str, key: str) -> list[str]:
        (response,) = await self.admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)])
        (resource,) = response.to_object()["resources"]
        return [entry["config_value"] for entry in resource["config_entries"] if entry["config_names"] == key]

    async def groups(self) -> list[str]:
        groups = []
        for name, *_ in await self.admin.list_consumer_groups():
            (response,) = await self.admin.describe_consumer_groups([name])
            (group,) = response.to_object()["groups"]
            groups.append(f"{name}/{len(group['members'])}")
        return groups

    async def produce(self, *records: str) -> None:
        answers = []
        for record in records:
            topic, key, value = record.split("/")
            answers.append(await self.producer.send(topic, key=key.encode(), value=value.encode()))
        await asyncio.gather(*answers)

    async def join(self, group: str, *topics: str) -> None:
        self.consumer = AIOKafkaConsumer(
            *topics, bootstrap_servers=self.brokers, group_id=group, auto_offset_reset="earliest"
        )
        await self.consumer.start()

    async def poll(self) -> list[str]:
        partitions = await self.consumer.getmany(timeout_ms=100)
        return [
            f"{record.topic}/{record.partition}/{record.offset}/{text(record.key)}/{text(record.value)}"
            for records in partitions.values()
            for record in records
        ]

    async def leave(self) -> None:
        await self.consumer.stop()


async def main() -> None:
    driver = Driver(sys.argv[1])
    await driver.admin.start()
    await driver.producer.start()
    while line := await asyncio.to_thread(sys.stdin.readline):
        command, *arguments = line.split()
        answer = await getattr(driver, command)(*arguments)
        print("ok", *(answer or []), flush=True)


if __name__ == "__main__":
    asyncio.run(main())
