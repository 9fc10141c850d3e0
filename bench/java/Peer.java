import com.fasterxml.jackson.databind.ObjectMapper;

/** Does each task on standard input with Beam's Java connector, and prints its result. */
void main() {
  ObjectMapper json = new ObjectMapper();
  int status = 0;
  try {
    for (String line = IO.readln(); line != null; line = IO.readln()) {
      Tally tally = new Tally();
      WithoutRunner.read(Task.of(json.readTree(line)), tally);
      IO.println(tally.toJson());
    }
  } catch (Exception failure) {
    failure.printStackTrace();
    status = 1;
  }
  // The Spanner client's threads would keep the process alive.
  Runtime.getRuntime().halt(status);
}
