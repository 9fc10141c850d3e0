import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;

/** Does each task on standard input with Beam's Java connector, and prints its result. */
public final class Peer {
  public static void main(String[] arguments) {
    ObjectMapper json = new ObjectMapper();
    int status = 0;
    try (BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8))) {
      for (String line = input.readLine(); line != null; line = input.readLine()) {
        Task task = Task.of(json.readTree(line));
        Tally tally = new Tally();
        WithoutRunner.read(task, tally);
        System.out.println(tally.toJson());
      }
    } catch (Exception failure) {
      failure.printStackTrace();
      status = 1;
    }
    // The Spanner client's threads would keep the process alive.
    Runtime.getRuntime().halt(status);
  }
}
