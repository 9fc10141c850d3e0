package integration

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/spanner"
	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/transforms"
)

var hunt = flag.Duration("hunt", 0, "for how long the test of two jobs in one pipeline is repeated")

// witness passes calls on to the emulator, and writes down each stream query with its answers.
// When a change is missing, that tells whether it was ever sent.
type witness struct {
	address  string
	upstream *grpc.ClientConn
	record   testenv.Buffer
}

func newWitness(t *testing.T) *witness {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(t, err)
	upstream, err := grpc.NewClient("passthrough:///"+google.Addr(),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	testenv.Check(t, err)
	w := &witness{address: listener.Addr().String(), upstream: upstream}
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, call grpc.ServerStream) error {
		return w.pass(call)
	}))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Stop(); _ = upstream.Close() })
	return w
}

// pass carries messages as empty ones, which keep the fields that they do not know.
func (w *witness) pass(call grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(call)
	var request emptypb.Empty
	if err := call.RecvMsg(&request); err != nil {
		return err
	}
	onward, err := w.upstream.NewStream(call.Context(), &grpc.StreamDesc{ServerStreams: true}, method)
	if err != nil {
		return err
	}
	if err := cmp.Or(onward.SendMsg(&request), onward.CloseSend()); err != nil {
		return err
	}
	var query spannerpb.ExecuteSqlRequest
	id, isStream := rand.Uint32(), decodeAs(&request, &query) && strings.Contains(query.GetSql(), "ChangeRecord")
	note := func(what string) {
		if isStream {
			fmt.Fprintf(&w.record, "%s %08x %s\n", stamp(time.Now()), id, what)
		}
	}
	note(query.GetSession() + " " + protojson.MarshalOptions{}.Format(query.GetParams()))
	for {
		var answer emptypb.Empty
		if err := onward.RecvMsg(&answer); errors.Is(err, io.EOF) {
			note("ended")
			return nil
		} else if err != nil {
			note(err.Error())
			return err
		}
		if part := new(spannerpb.PartialResultSet); isStream && decodeAs(&answer, part) {
			part.Metadata = nil
			note(protojson.MarshalOptions{}.Format(part))
		}
		if err := call.SendMsg(&answer); err != nil {
			return err
		}
	}
}

func decodeAs(carried *emptypb.Empty, message proto.Message) bool {
	return proto.Unmarshal(carried.ProtoReflect().GetUnknown(), message) == nil
}

// save writes the record to a file that outlives the test, and returns its path.
func (w *witness) save() string {
	file := testenv.Must(os.CreateTemp("", "spanbeam-witness-*.txt"))
	defer file.Close()
	testenv.Must(file.WriteString(w.record.String()))
	return file.Name()
}

func TestTwoJobsInOnePipelineShareALog(t *testing.T) {
	if *realInstance != "" {
		t.Skip("the witness stands before the emulator")
	}
	t.Parallel()
	for round, began := 0, time.Now(); round == 0 || time.Since(began) < *hunt; round++ {
		t.Run(fmt.Sprint(round), func(t *testing.T) { shareALog(t, rand.New(rand.NewPCG(uint64(round), 0))) })
	}
}

func shareALog(t *testing.T, random *rand.Rand) {
	const inserts = 60
	seen, stored := newWitness(t), newTarget(t)
	sources := []emulated{emulate(t, false, createT), emulate(t, false, createT)}
	pipeline := launch(t, "prism", func(s beam.Scope, with readOptions) {
		for _, db := range sources {
			source := db.source()
			source.Emulator = seen.address
			transforms.Replicate(s, source, stored.target(), with.forReplicate(quickHeartbeat,
				transforms.WithStart(db.start), transforms.WithTTL(documents.ExpireAfter(time.Hour)))...)
		}
	})
	var last time.Time
	committed := map[string]time.Time{}
	for id := range inserts {
		mark := fmt.Sprintf("insert-%02d", id)
		last = sources[id%2].apply(spanner.Insert("T", []string{"Id", "A"}, []any{id, mark}))
		committed[mark] = last
		time.Sleep(time.Duration(random.IntN(120)) * time.Millisecond)
	}
	defer func() {
		if t.Failed() {
			marks := regexp.MustCompile(`insert-\d+`).FindAllString(seen.record.String(), -1)
			slices.Sort(marks)
			t.Logf("the emulator had sent %d of the %d inserts, and %d are stored: see %s",
				len(slices.Compact(marks)), inserts, stored.count("changes"), seen.save())
		}
	}()
	// Only what a position has passed can be lost. Anything else is late.
	pipeline.await("both positions", reaches(len(sources), stored.positionsAfter(last)))
	t.Logf("the positions passed the last commit after %v", time.Since(last).Round(time.Millisecond))
	for _, document := range stored.documents("changes") {
		delete(committed, document.Lookup("new", "A").StringValue())
	}
	for mark, at := range committed {
		t.Errorf("%s of %s is not stored. The emulator sent it %d times",
			mark, stamp(at), strings.Count(seen.record.String(), mark))
	}
	testenv.Equal(t, stored.count("changes"), inserts)
	if sent := strings.Count(seen.record.String(), "insert-"); sent < inserts-len(committed) {
		t.Errorf("the witness saw only %d inserts", sent)
	}
}
