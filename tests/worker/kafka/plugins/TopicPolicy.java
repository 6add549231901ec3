import java.io.FileReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.AlterConfigPolicy;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/**
 * Refuses topic configs as a hosted service does. The rules are in the file that the broker
 * property topic.policy.file names, and are read for each request. A line is KEY=LEAST..MOST,
 * KEY=any or KEY=never. The key * covers all others, and the key replicas is the replication factor.
 */
public class TopicPolicy implements CreateTopicPolicy, AlterConfigPolicy {
    private String file;

    @Override
    public void configure(Map<String, ?> properties) {
        file = (String) properties.get("topic.policy.file");
    }

    @Override
    public void validate(CreateTopicPolicy.RequestMetadata request) {
        check("replicas", String.valueOf(request.replicationFactor()), "any");
        request.configs().forEach(this::check);
    }

    @Override
    public void validate(AlterConfigPolicy.RequestMetadata request) {
        request.configs().forEach(this::check);
    }

    @Override
    public void close() {}

    private void check(String key, String value) {
        check(key, value, rules().getProperty("*", "any"));
    }

    private void check(String key, String value, String otherwise) {
        String rule = rules().getProperty(key, otherwise);
        if (!rule.equals("any") && (rule.equals("never") || !isWithin(value, rule))) {
            throw new PolicyViolationException(key + "=" + value + " is not allowed");
        }
    }

    private static boolean isWithin(String value, String range) {
        String[] bounds = range.split("\\.\\.");
        long number = Long.parseLong(value);
        return Long.parseLong(bounds[0]) <= number && number <= Long.parseLong(bounds[1]);
    }

    private Properties rules() {
        try (FileReader reader = new FileReader(file)) {
            Properties rules = new Properties();
            rules.load(reader);
            return rules;
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
