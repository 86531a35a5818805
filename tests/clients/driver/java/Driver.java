import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.ProducerFencedException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Drives Kafka's own producer and consumer. The commands are described in ../doc.go. */
public final class Driver {
    private final Properties consumerSettings = new Properties();
    private final KafkaProducer<String, String> producer;
    private KafkaConsumer<String, String> consumer;
    private final Properties transactorSettings = new Properties();
    private KafkaProducer<String, String> transactor;

    private Driver(String brokers, List<String> settings) {
        var producerSettings = new Properties();
        producerSettings.put("bootstrap.servers", brokers);
        producer = new KafkaProducer<>(producerSettings, new StringSerializer(), new StringSerializer());

        transactorSettings.putAll(producerSettings);
        transactorSettings.put("transactional.id", "driver");

        consumerSettings.put("bootstrap.servers", brokers);
        consumerSettings.put("auto.offset.reset", "earliest");
        for (String setting : settings) {
            String[] pair = setting.split("=", 2);
            consumerSettings.put(pair[0], pair[1]);
        }
    }

    private static void produce(KafkaProducer<String, String> producer, List<String> records)
            throws ExecutionException, InterruptedException {
        var answers = new ArrayList<Future<?>>();
        for (String record : records) {
            String[] fields = record.split("/");
            answers.add(producer.send(new ProducerRecord<>(fields[0], fields[1], fields[2])));
        }
        for (Future<?> answer : answers) {
            answer.get();
        }
    }

    private void begin(List<String> records) throws ExecutionException, InterruptedException {
        if (transactor == null) {
            transactor = new KafkaProducer<>(transactorSettings, new StringSerializer(), new StringSerializer());
            transactor.initTransactions();
        }
        transactor.beginTransaction();
        produce(transactor, records);
    }

    private void forward(String topic, long offset) {
        var offsets = Map.of(new TopicPartition(topic, 0), new OffsetAndMetadata(offset));
        transactor.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
    }

    private String commit() {
        try {
            transactor.commitTransaction();
            return "committed";
        } catch (ProducerFencedException e) {
            transactor.close();
            transactor = null;
            return "refused";
        }
    }

    private void join(String group, List<String> topics) {
        consumerSettings.put("group.id", group);
        consumer = new KafkaConsumer<>(consumerSettings, new StringDeserializer(), new StringDeserializer());
        consumer.subscribe(topics);
    }

    private void assign(String topic) {
        consumer = new KafkaConsumer<>(consumerSettings, new StringDeserializer(), new StringDeserializer());
        consumer.assign(List.of(new TopicPartition(topic, 0)));
    }

    private List<String> poll() {
        var records = new ArrayList<String>();
        for (var r : consumer.poll(Duration.ofMillis(100))) {
            records.add(r.topic() + "/" + r.partition() + "/" + r.offset() + "/" + r.key() + "/" + r.value());
        }
        return records;
    }

    private List<String> run(String command, List<String> words) throws ExecutionException, InterruptedException {
        var answer = new ArrayList<>(List.of("ok"));
        switch (command) {
            case "produce" -> produce(producer, words);
            case "begin" -> begin(words);
            case "forward" -> forward(words.get(1), Long.parseLong(words.get(2)));
            case "abort" -> transactor.abortTransaction();
            case "commit" -> answer.add(commit());
            case "join" -> join(words.get(0), rest(words));
            case "assign" -> assign(words.get(0));
            case "poll" -> answer.addAll(poll());
            case "leave" -> consumer.close();
            default -> throw new IllegalArgumentException("there is no command " + command);
        }
        return answer;
    }

    private static List<String> rest(List<String> words) {
        return words.subList(1, words.size());
    }

    public static void main(String[] arguments) throws Exception {
        var driver = new Driver(arguments[0], rest(List.of(arguments)));
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            var words = List.of(line.split(" "));
            System.out.println(String.join(" ", driver.run(words.get(0), rest(words))));
        }
    }
}
