import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.zip.CRC32C;
import org.apache.beam.sdk.io.gcp.spanner.changestreams.model.DataChangeRecord;
import org.apache.beam.sdk.io.gcp.spanner.changestreams.model.Mod;

/** Counts and hashes changes as the Go package tally does. */
final class Tally {
  private static final JsonFactory JSON = new JsonFactory();

  private long count;
  private long sum;

  void add(DataChangeRecord record) throws IOException {
    long commit = record.getCommitTimestamp().getSeconds() * 1_000_000_000 + record.getCommitTimestamp().getNanos();
    for (Mod mod : record.getMods()) {
      long current = cells(mod.getKeysJson()) + cells(mod.getNewValuesJson());
      add(mix(commit + current + mix(cells(mod.getOldValuesJson()))));
    }
  }

  private synchronized void add(long hash) {
    count++;
    sum += hash;
  }

  /** Returns a protocol.Result. */
  synchronized String toJson() {
    return "{\"Tally\":{\"Count\":" + count + ",\"Sum\":" + Long.toUnsignedString(sum) + "}}";
  }

  private static long cells(String row) throws IOException {
    long cells = 0;
    try (JsonParser parser = JSON.createParser(row)) {
      parser.nextToken();
      for (String name = parser.nextFieldName(); name != null; name = parser.nextFieldName()) {
        cells += mix(mix(text(name)) ^ value(parser, parser.nextToken()));
      }
    }
    return cells;
  }

  private static long value(JsonParser parser, JsonToken token) throws IOException {
    return switch (token) {
      case VALUE_STRING -> text(parser.getText());
      case VALUE_NUMBER_INT, VALUE_NUMBER_FLOAT -> Double.doubleToLongBits(parser.getDoubleValue());
      case VALUE_NULL -> 1;
      case VALUE_TRUE -> 2;
      case VALUE_FALSE -> 3;
      default -> throw new IOException("the Java workloads have only scalars, not " + token);
    };
  }

  private static long text(String text) {
    CRC32C crc = new CRC32C();
    crc.update(text.getBytes(StandardCharsets.UTF_8));
    return crc.getValue();
  }

  private static long mix(long hash) {
    hash *= 0x9e3779b97f4a7c15L;
    return hash ^ hash >>> 29;
  }
}
