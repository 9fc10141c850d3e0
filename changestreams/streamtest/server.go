package streamtest

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	"github.com/spanbeam/spanbeam/changestreams"
)

const database = "projects/test/instances/test/databases/test"

// Server is a running simulator. The methods of its Moment act at the present.
type Server struct {
	Moment

	config   Config
	form     form
	listener *listener
	grpc     *grpc.Server
	stop     context.CancelFunc
	workers  sync.WaitGroup

	// shopMu is taken before mu.
	shopMu sync.Mutex
	shop   *shopState

	mu     sync.Mutex
	random randomSource
	clock  clock
	stream *stream
	schema *schema
	// oldSchemas are the earlier versions, oldest first.
	oldSchemas []*schema
	// transactions counts commits and partition events. It makes ids that rise.
	transactions uint64
	// tiedRows holds the rows written at the latest commit timestamp.
	tiedRows map[uint64]bool

	usage       Usage
	roles       map[string]string // by session name
	sessions    int
	queries     []Query
	queryCount  uint64
	readers     map[*reader]struct{}
	intercept   func(Query) Fault
	outageUntil time.Time
	lastRestart time.Time
}

// Start runs a simulator. Close it when done.
func Start(config Config) (*Server, error) {
	config = config.withDefaults()
	if err := config.validate(); err != nil {
		return nil, fmt.Errorf("streamtest: %w", err)
	}
	schema, err := newSchema(&config)
	if err != nil {
		return nil, fmt.Errorf("streamtest: %w", err)
	}
	socket, err := net.Listen("tcp", config.Addr)
	if err != nil {
		return nil, fmt.Errorf("streamtest: %w", err)
	}
	s := &Server{
		config:   config,
		listener: &listener{Listener: socket, open: map[*connection]struct{}{}},
		random:   newRandomSource(config.Seed, 0),
		clock:    clock{skew: config.Faults.ClockSkew},
		tiedRows: map[uint64]bool{},
		schema:   schema,
		roles:    map[string]string{},
		readers:  map[*reader]struct{}{},
	}
	s.Moment = Moment{server: s}
	s.form = newForm(&s.config, s.random)
	s.stream = newStream(&s.config, 1, instantOf(config.CreatedAt))
	s.serve()
	return s, nil
}

func (s *Server) serve() {
	transport := insecure.NewCredentials()
	if s.config.TLS != nil {
		transport = credentials.NewTLS(s.config.TLS)
	}
	s.grpc = grpc.NewServer(
		grpc.Creds(transport),
		grpc.ForceServerCodecV2(newCodec()),
		grpc.MaxConcurrentStreams(uint32(s.config.MaxCallsPerConnection)),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
		grpc.WriteBufferSize(messageBytes),
		grpc.WaitForHandlers(true),
	)
	var api spannerpb.SpannerServer = &service{server: s}
	if s.config.Wrap != nil {
		api = s.config.Wrap(api)
	}
	spannerpb.RegisterSpannerServer(s.grpc, api)
	if s.config.Register != nil {
		s.config.Register(s.grpc)
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.workers.Go(func() { _ = s.grpc.Serve(s.listener) })
	s.workers.Go(func() { s.expireRegularly(ctx) })
}

// Close ends every call and stops the server. It may be called more than once.
func (s *Server) Close() {
	s.stop()
	s.grpc.Stop()
	s.workers.Wait()
}

// Addr returns the host:port to give as SPANNER_EMULATOR_HOST, or as an endpoint.
func (s *Server) Addr() string { return s.listener.Addr().String() }

// Database returns the path of the database.
func (s *Server) Database() string { return database }

// Stream returns the name of the change stream.
func (s *Server) Stream() string { return s.config.Stream }

// Now returns the server's time. Every commit so far is at or before it, and every later one is after it.
func (s *Server) Now() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.clock.read().time()
}

// Changes returns every change that the stream holds, in the order of
// [changestreams.Change.Compare]. It is what a reader of the whole stream must get.
func (s *Server) Changes() []changestreams.Change {
	var changes []changestreams.Change
	for _, record := range s.records() {
		for i := range record.Mods {
			changes = append(changes, record.Change(i))
		}
	}
	slices.SortStableFunc(changes, changestreams.Change.Compare)
	return changes
}

func (s *Server) records() []*changestreams.DataChangeRecord {
	s.mu.Lock()
	defer s.mu.Unlock()
	var records []*changestreams.DataChangeRecord
	for _, p := range s.stream.partitions {
		for i := range p.entries {
			if record := p.entries[i].record; record != nil {
				records = append(records, record)
			}
		}
	}
	return records
}

// Usage counts the requests other than change stream queries that a server has answered.
type Usage struct {
	// CatalogQueries are those of information_schema.
	CatalogQueries int
	// TableReads are calls of StreamingRead, and RowsRead the rows that they matched.
	TableReads, RowsRead int
	// RowsBoosted are those of RowsRead that were asked of Data Boost.
	RowsBoosted int
}

// Usage returns the counts since the start.
func (s *Server) Usage() Usage {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.usage
}

func misuse(format string, args ...any) { panic("streamtest: " + fmt.Sprintf(format, args...)) }

func mustSucceed(err error) {
	if err != nil {
		misuse("%v", err)
	}
}
