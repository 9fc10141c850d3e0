package beamcompat

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	fnpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/fnexecution_v1"
	jobpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/jobmanagement_v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// jobMessages cuts a runner's report of our failure down to its cause, and tells a cancel from a failure.
type jobMessages struct {
	grpc.ClientStream
	worker    string
	cause     error
	cancelled bool
}

func (m *jobMessages) RecvMsg(into any) error {
	if err := m.ClientStream.RecvMsg(into); err != nil {
		return err
	}
	response, _ := into.(*jobpb.JobMessagesResponse)
	if message := response.GetMessageResponse(); message != nil {
		m.shorten(message)
	} else if state := response.GetStateResponse(); m.cancelled && state.GetState() == jobpb.JobState_FAILED {
		state.State = jobpb.JobState_CANCELLED
	}
	return nil
}

func (m *jobMessages) shorten(message *jobpb.JobMessage) {
	text := message.GetMessageText()
	if message.GetImportance() == jobpb.JobMessage_JOB_MESSAGE_ERROR {
		// Prism can find itself stuck on a failed bundle before it finds the failure.
		first, failed := firstErrors.LoadAndDelete(m.worker)
		if failed && strings.Contains(text, "nothing in progress") {
			text = fmt.Sprint(first)
			message.MessageText = text
		}
	}
	if m.cause == nil {
		m.cause = causeOf(errors.New(text))
	}
	switch {
	case strings.Contains(text, "JobCancellationException"):
		m.cancelled = true
		message.MessageText, message.Importance = "the job was cancelled in Flink", jobpb.JobMessage_JOB_MESSAGE_DEBUG
	case m.cause != nil && message.GetImportance() == jobpb.JobMessage_JOB_MESSAGE_ERROR:
		message.MessageText = strings.TrimSpace(Failure(m.cause).Error())
	}
}

// firstErrors has the first failure of a bundle in each of this process's workers for Prism, by their ids.
var firstErrors sync.Map

// workerAnswers is a worker's stream of answers to Prism.
type workerAnswers struct {
	grpc.ClientStream
	worker string
}

func (w *workerAnswers) SendMsg(message any) error {
	if answer, _ := message.(*fnpb.InstructionResponse); strings.HasPrefix(answer.GetError(), "process bundle failed") {
		firstErrors.LoadOrStore(w.worker, answer.GetError())
	}
	return w.ClientStream.SendMsg(message)
}

func outgoingWorkerID(ctx context.Context) string {
	sent, _ := metadata.FromOutgoingContext(ctx)
	return strings.Join(sent.Get("worker_id"), ",")
}
