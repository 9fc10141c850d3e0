package metadata

import (
	"context"
	"strings"

	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	"cloud.google.com/go/spanner/admin/database/apiv1/databasepb"
	"cloud.google.com/go/spanner/admin/instance/apiv1/instancepb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/emptypb"
)

// Register adds the admin calls by which the connector finds its server and creates the table.
func (t *Table) Register(server grpc.ServiceRegistrar) {
	databasepb.RegisterDatabaseAdminServer(server, &databaseAdmin{table: t})
	instancepb.RegisterInstanceAdminServer(server, &instanceAdmin{})
}

type databaseAdmin struct {
	databasepb.UnimplementedDatabaseAdminServer
	table *Table
}

// UpdateDatabaseDdl empties the table for each new pipeline.
func (a *databaseAdmin) UpdateDatabaseDdl(
	_ context.Context, request *databasepb.UpdateDatabaseDdlRequest,
) (*longrunningpb.Operation, error) {
	for _, statement := range request.GetStatements() {
		if strings.HasPrefix(statement, "CREATE TABLE") {
			a.table.reset()
		}
	}
	progress, err := anypb.New(&databasepb.UpdateDatabaseDdlMetadata{})
	if err != nil {
		return nil, err
	}
	response, err := anypb.New(&emptypb.Empty{})
	return &longrunningpb.Operation{
		Name: request.GetDatabase() + "/operations/ddl", Metadata: progress, Done: true,
		Result: &longrunningpb.Operation_Response{Response: response},
	}, err
}

type instanceAdmin struct {
	instancepb.UnimplementedInstanceAdminServer
}

func (*instanceAdmin) ListInstanceConfigs(
	context.Context, *instancepb.ListInstanceConfigsRequest,
) (*instancepb.ListInstanceConfigsResponse, error) {
	return &instancepb.ListInstanceConfigsResponse{}, nil
}
