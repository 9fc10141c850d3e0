import com.fasterxml.jackson.databind.JsonNode;
import com.google.cloud.Timestamp;
import org.apache.beam.sdk.io.gcp.spanner.SpannerConfig;
import org.apache.beam.sdk.options.ValueProvider.StaticValueProvider;

/** What the Java peer needs of a protocol.Task. */
record Task(SpannerConfig database, String stream, Timestamp start, Timestamp end) {
  static Task of(JsonNode json) {
    String[] path = json.get("Database").asText().split("/");
    SpannerConfig database = SpannerConfig.create()
        .withProjectId(path[1])
        .withInstanceId(path[3])
        .withDatabaseId(path[5])
        .withEmulatorHost(StaticValueProvider.of(json.get("Addr").asText()));
    return new Task(database, json.get("Stream").asText(),
        Timestamp.parseTimestamp(json.get("Start").asText()), Timestamp.parseTimestamp(json.get("End").asText()));
  }
}
