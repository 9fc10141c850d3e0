package streamtest

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/protobuf/proto"
)

// readPartitions is how many every partitioned read has. Each takes every so-manyth row, last first, since Spanner
// promises no order.
const readPartitions = 3

// A partition's token names its place, and has a checksum of the read that it was made for.
const partitionToken = "partition %d of read %d"

func (v *service) PartitionRead(
	_ context.Context, request *spannerpb.PartitionReadRequest,
) (*spannerpb.PartitionResponse, error) {
	if request.GetTransaction().GetId() == nil {
		return nil, invalidArgument("The simulator partitions only the reads of a transaction that has begun")
	}
	read := &spannerpb.ReadRequest{
		Session: request.GetSession(), Transaction: request.GetTransaction(), Table: request.GetTable(),
		Columns: request.GetColumns(), KeySet: request.GetKeySet(),
	}
	response := &spannerpb.PartitionResponse{}
	for i := range readPartitions {
		token := fmt.Appendf(nil, partitionToken, i, checksumOf(read))
		response.Partitions = append(response.Partitions, &spannerpb.Partition{PartitionToken: token})
	}
	// It is refused as the read itself would be.
	read.KeySet = &spannerpb.KeySet{}
	_, err := v.server.snapshot(read)
	return response, err
}

func checksumOf(read *spannerpb.ReadRequest) uint32 {
	encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(&spannerpb.ReadRequest{
		Session: read.GetSession(), Transaction: read.GetTransaction(), Table: read.GetTable(),
		Columns: read.GetColumns(), KeySet: read.GetKeySet(),
	}) // plain data
	return crc32.ChecksumIEEE(encoded)
}

// partitionOf returns those of a read's rows that are in the partition which it names, if it names one.
func partitionOf(request *spannerpb.ReadRequest, rows []cells) (part []cells, err error) {
	var place int
	var checksum uint32
	_, err = fmt.Sscanf(string(request.GetPartitionToken()), partitionToken, &place, &checksum)
	switch {
	case len(request.GetPartitionToken()) == 0 && request.GetDataBoostEnabled():
		return nil, invalidArgument("Data Boost is only for partitioned reads")
	case len(request.GetPartitionToken()) == 0:
		return rows, nil
	case err != nil || checksum != checksumOf(request):
		return nil, invalidArgument("The partition token was made for another request")
	case request.GetLimit() != 0:
		return nil, invalidArgument("A partitioned read cannot have a limit")
	}
	for i, row := range slices.Backward(rows) {
		if i%readPartitions == place {
			part = append(part, row)
		}
	}
	return part, nil
}
