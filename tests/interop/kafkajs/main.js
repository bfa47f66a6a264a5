// A producer or a group member on KafkaJS. groups.py describes the commands.
const { text } = require("node:stream/consumers");
const { Kafka, Partitioners, logLevel } = require("kafkajs");

async function produce(kafka, topic) {
  const lines = (await text(process.stdin)).trim().split("\n");
  const messages = lines.map((line) => line.split(" ")).map(([key, value]) => ({ key, value }));
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  await producer.send({ topic, messages });
  await producer.disconnect();
}

async function consume(kafka, topic, groupId) {
  const member = kafka.consumer({ groupId, heartbeatInterval: 200, maxWaitTimeInMs: 200 });
  member.on(member.events.CRASH, ({ payload }) => {
    if (!payload.restart) fail(payload.error);
  });
  await member.connect();
  await member.subscribe({ topics: [topic], fromBeginning: true });
  await member.run({
    eachMessage: async ({ partition, message }) => {
      console.log(`record ${partition} ${message.offset} ${message.key} ${message.value}`);
    },
  });
  await text(process.stdin);
  await member.disconnect();
}

function fail(error) {
  console.error(error);
  process.exit(1);
}

const [command, address, ...rest] = process.argv.slice(2);
const kafka = new Kafka({ brokers: [address], logLevel: logLevel.NOTHING });
({ produce, consume })[command](kafka, ...rest).catch(fail);
