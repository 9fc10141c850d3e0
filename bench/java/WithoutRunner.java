import com.google.cloud.spanner.Dialect;
import com.google.cloud.spanner.Options.RpcPriority;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.beam.sdk.io.gcp.spanner.changestreams.dao.ChangeStreamDao;
import org.apache.beam.sdk.io.gcp.spanner.changestreams.dao.ChangeStreamResultSet;
import org.apache.beam.sdk.io.gcp.spanner.changestreams.dao.DaoFactory;
import org.apache.beam.sdk.io.gcp.spanner.changestreams.dao.PartitionMetadataTableNames;
import org.apache.beam.sdk.io.gcp.spanner.changestreams.mapper.ChangeStreamRecordMapper;
import org.apache.beam.sdk.io.gcp.spanner.changestreams.mapper.MapperFactory;
import org.apache.beam.sdk.io.gcp.spanner.changestreams.model.ChangeStreamRecord;
import org.apache.beam.sdk.io.gcp.spanner.changestreams.model.ChildPartition;
import org.apache.beam.sdk.io.gcp.spanner.changestreams.model.ChildPartitionsRecord;
import org.apache.beam.sdk.io.gcp.spanner.changestreams.model.DataChangeRecord;
import org.apache.beam.sdk.io.gcp.spanner.changestreams.model.InitialPartition;
import org.apache.beam.sdk.io.gcp.spanner.changestreams.model.PartitionMetadata;

/** Reads with only the connector's DAO and mapper, as it does on every runner. The partitions must not change. */
record WithoutRunner(Task task, Tally tally, ChangeStreamDao dao, ChangeStreamRecordMapper mapper) {
  private static final long HEARTBEAT_MILLIS = 2000;
  private static final ExecutorService THREADS = Executors.newCachedThreadPool();

  static void read(Task task, Tally tally) throws IOException, InterruptedException, ExecutionException {
    Dialect dialect = Dialect.GOOGLE_STANDARD_SQL;
    ChangeStreamDao dao = new DaoFactory(task.database(), task.stream(), task.database(),
        PartitionMetadataTableNames.generateRandom("unused"), RpcPriority.HIGH, "bench", dialect, dialect, false)
        .getChangeStreamDao();
    WithoutRunner reader = new WithoutRunner(task, tally, dao, new MapperFactory(dialect).changeStreamRecordMapper());
    List<Callable<List<String>>> queries = new ArrayList<>();
    for (String token : reader.query(InitialPartition.PARTITION_TOKEN)) {
      queries.add(() -> reader.query(token));
    }
    for (Future<List<String>> query : THREADS.invokeAll(queries)) {
      query.get();
    }
  }

  /** Returns the partition's children. */
  private List<String> query(String token) throws IOException {
    PartitionMetadata partition = PartitionMetadata.newBuilder()
        .setPartitionToken(token)
        .setParentTokens(new HashSet<>())
        .setStartTimestamp(task.start())
        .setEndTimestamp(task.end())
        .setHeartbeatMillis(HEARTBEAT_MILLIS)
        .setState(PartitionMetadata.State.RUNNING)
        .setWatermark(task.start())
        .build();
    List<String> children = new ArrayList<>();
    try (ChangeStreamResultSet rows = dao.changeStreamQuery(token, task.start(), task.end(), HEARTBEAT_MILLIS)) {
      while (rows.next()) {
        for (ChangeStreamRecord record : mapper.toChangeStreamRecords(partition, rows, rows.getMetadata())) {
          if (record instanceof DataChangeRecord data) {
            tally.add(data);
          } else if (record instanceof ChildPartitionsRecord announcement) {
            announcement.getChildPartitions().stream().map(ChildPartition::getToken).forEach(children::add);
          }
        }
      }
    }
    return children;
  }
}
