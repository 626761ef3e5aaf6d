package cadvisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"
)

// ListRecords returns the ids of our records in the containerd at a socket. There are none if the socket doesn't exist.
func ListRecords(ctx context.Context, socket string) (ids []string, _ error) {
	err := withContainerd(ctx, socket, func(ctx context.Context, daemon *containerd) (err error) {
		ids, err = daemon.list(ctx)
		return err
	})
	return ids, err
}

// RemoveRecords removes them all. No Keeper may be running.
func RemoveRecords(ctx context.Context, socket string) error {
	closeAll(takeOver(handoverSocket))
	return withContainerd(ctx, socket, func(ctx context.Context, daemon *containerd) error {
		for {
			ids, err := daemon.list(ctx)
			for _, id := range ids {
				err = errors.Join(err, daemon.remove(ctx, id))
			}
			if err == nil || ctx.Err() != nil {
				return err
			}
			time.Sleep(firstRetry) // containerd is still dropping the tasks that lost their connections.
		}
	})
}

func withContainerd(ctx context.Context, socket string, use func(context.Context, *containerd) error) error {
	if _, err := os.Stat(socket); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	daemon, err := dial(socket)
	if err != nil {
		return err
	}
	defer daemon.conn.Close()
	ctx, cancel := scope(ctx)
	defer cancel()
	if err := use(ctx, daemon); err != nil {
		return fmt.Errorf("containerd at %s: %w", socket, err)
	}
	return nil
}
