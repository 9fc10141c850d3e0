package emulator

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	"cloud.google.com/go/spanner"
	"cloud.google.com/go/spanner/admin/database/apiv1/databasepb"
	"cloud.google.com/go/spanner/admin/instance/apiv1/instancepb"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/spanbeam/spanbeam/internal/retry"
)

const (
	project    = "projects/test"
	instanceID = "test"
	instance   = project + "/instances/" + instanceID
)

// CreateDatabase makes a database with a fresh name and returns its path.
func (e *Emulator) CreateDatabase(ctx context.Context, postgres bool, ddl ...string) (path string, err error) {
	id := fmt.Sprintf("%s%d", e.prefix, e.databases.Add(1))
	request := &databasepb.CreateDatabaseRequest{Parent: e.instance, CreateStatement: "CREATE DATABASE " + id}
	if postgres {
		request.DatabaseDialect = databasepb.DatabaseDialect_POSTGRESQL
	}
	operation, err := databasepb.NewDatabaseAdminClient(e.conn).CreateDatabase(ctx, request)
	if err := e.await(ctx, operation, err); err != nil {
		return "", fmt.Errorf("creating a database: %w", err)
	}
	path = e.instance + "/databases/" + id
	return path, e.UpdateDDL(ctx, path, ddl...)
}

// DropDatabase removes a database. Until then the emulator goes on churning the partitions of its streams.
func (e *Emulator) DropDatabase(ctx context.Context, path string) error {
	request := &databasepb.DropDatabaseRequest{Database: path}
	_, err := databasepb.NewDatabaseAdminClient(e.conn).DropDatabase(ctx, request)
	return err
}

// UpdateDDL applies schema statements and waits for them.
func (e *Emulator) UpdateDDL(ctx context.Context, path string, ddl ...string) error {
	if len(ddl) == 0 {
		return nil
	}
	request := &databasepb.UpdateDatabaseDdlRequest{Database: path, Statements: ddl}
	for {
		operation, err := databasepb.NewDatabaseAdminClient(e.conn).UpdateDatabaseDdl(ctx, request)
		if err = e.await(ctx, operation, err); err == nil {
			return nil
		}
		// The emulator moves partitions in transactions of its own, and does not wait for them as Spanner would.
		isBusy := strings.Contains(err.Error(), "read-write transaction is already in progress")
		if !isBusy || retry.Sleep(ctx, 100*time.Millisecond) != nil {
			return fmt.Errorf("changing the schema: %w", err)
		}
	}
}

// Client returns Google's client for a database. It sets SPANNER_EMULATOR_HOST
// for the whole process, since nothing else keeps that client from probing the
// cloud metadata address.
func (e *Emulator) Client(ctx context.Context, path string) (*spanner.Client, error) {
	if e.addr == "" {
		return spanner.NewClientWithConfig(ctx, path, spanner.ClientConfig{DisableNativeMetrics: true})
	}
	for name, value := range map[string]string{
		"SPANNER_EMULATOR_HOST":                    e.addr,
		"GOOGLE_SPANNER_ENABLE_DIRECT_ACCESS":      "false",
		"GOOGLE_SPANNER_EXPERIMENTAL_LOCATION_API": "false",
	} {
		if err := os.Setenv(name, value); err != nil {
			return nil, err
		}
	}
	return spanner.NewClientWithConfig(ctx, path, spanner.ClientConfig{DisableNativeMetrics: true},
		option.WithEndpoint("passthrough:///"+e.addr), option.WithGRPCDialOption(grpc.WithNoProxy()))
}

func (e *Emulator) createInstance(ctx context.Context) error {
	operation, err := instancepb.NewInstanceAdminClient(e.conn).CreateInstance(ctx, &instancepb.CreateInstanceRequest{
		Parent:     project,
		InstanceId: instanceID,
		Instance:   &instancepb.Instance{Config: project + "/instanceConfigs/emulator-config", NodeCount: 1},
	}, grpc.WaitForReady(true))
	return e.await(ctx, operation, err)
}

func (e *Emulator) await(ctx context.Context, operation *longrunningpb.Operation, err error) error {
	for err == nil && !operation.GetDone() {
		time.Sleep(10 * time.Millisecond)
		request := &longrunningpb.GetOperationRequest{Name: operation.GetName()}
		operation, err = longrunningpb.NewOperationsClient(e.conn).GetOperation(ctx, request)
	}
	if err != nil {
		return err
	}
	return status.ErrorProto(operation.GetError())
}
