package emulator

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/api/option"
	transport "google.golang.org/api/transport/grpc"
)

// UseInstance returns an Emulator that stands for a real instance,
// projects/P/instances/I, reached with the default credentials. Its Addr is
// empty, and Stop drops the databases that it made.
func UseInstance(ctx context.Context, instance string) (*Emulator, error) {
	conn, err := transport.Dial(ctx,
		option.WithEndpoint("spanner.googleapis.com:443"),
		option.WithScopes("https://www.googleapis.com/auth/cloud-platform"))
	if err != nil {
		return nil, err
	}
	return &Emulator{conn: conn, instance: instance, prefix: fmt.Sprintf("spanbeam_%x_", time.Now().Unix())}, nil
}

func (e *Emulator) dropDatabases() {
	for n := range e.databases.Load() {
		_ = e.DropDatabase(context.Background(), fmt.Sprintf("%s/databases/%s%d", e.instance, e.prefix, n+1))
	}
}
