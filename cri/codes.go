package cri

import (
	"context"
	"errors"

	"github.com/containerd/errdefs"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

var errPanic = errors.New("this is a bug")

// kinds is searched in order. Any other error is Unknown, the only code under which the kubelet
// reads the message of a failed pull. containerd's errgrpc would call Docker's failures Internal, and
// of an error's several kinds would take whichever was wrapped first.
var kinds = []struct {
	kind error
	code codes.Code
}{
	{errPanic, codes.Internal},
	{errdefs.ErrUnavailable, codes.Unavailable},
	{context.DeadlineExceeded, codes.DeadlineExceeded},
	{context.Canceled, codes.Canceled},
	{errdefs.ErrInvalidArgument, codes.InvalidArgument},
	{errdefs.ErrNotFound, codes.NotFound},
	{errdefs.ErrAlreadyExists, codes.AlreadyExists},
	{errdefs.ErrFailedPrecondition, codes.FailedPrecondition},
	{errdefs.ErrConflict, codes.FailedPrecondition},
	{errdefs.ErrAborted, codes.Aborted},
	{errdefs.ErrResourceExhausted, codes.ResourceExhausted},
	{errdefs.ErrUnauthenticated, codes.Unauthenticated},
	{errdefs.ErrPermissionDenied, codes.PermissionDenied},
	{errdefs.ErrDataLoss, codes.DataLoss},
	{errdefs.ErrNotImplemented, codes.Unimplemented},
}

func withCode(err error) error {
	if _, hasCode := status.FromError(err); hasCode {
		return err
	}
	for _, row := range kinds {
		if errors.Is(err, row.kind) {
			return status.Error(row.code, err.Error())
		}
	}
	return status.Error(codes.Unknown, err.Error())
}
