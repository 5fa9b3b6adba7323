package main

import (
	"context"
	"fmt"

	"github.com/klamm-mq/klamm/internal/systopic"
)

const (
	auditedRate  = "rate over audit off's"
	auditedCPU   = "CPU over audit off's"
	producesRate = "the same, with produce events"
)

func auditRow() row {
	return row{
		name: "small-audit", title: "The row small with audit.enable=true", klammOnly: true, measure: smallAudited,
		lines: []line{shown(rate), {figure: auditedRate, limit: 0.97, atLeast: true}, shown(producesRate), shown(auditedCPU)},
	}
}

// smallAudited measures in the order off, on, on, off, so that a machine which gets slower or faster meanwhile favours neither.
func smallAudited(ctx context.Context, t *trial) (figures, error) {
	on := map[string]string{"audit.enable": "true"}
	withProduces := map[string]string{"audit.enable": "true", "audit.event.types": "management,authenticate,denied,produce"}
	var runs []figures
	for _, settings := range []map[string]string{nil, on, on, nil, withProduces} {
		f, err := t.smallOnOwnBroker(ctx, settings)
		if err != nil {
			return nil, err
		}
		runs = append(runs, f)
	}

	whileOff := func(figure string) float64 { return (runs[0][figure] + runs[3][figure]) / 2 }
	whileOn := func(figure string) float64 { return (runs[1][figure] + runs[2][figure]) / 2 }
	return figures{
		rate: whileOn(rate), auditedRate: whileOn(rate) / whileOff(rate), auditedCPU: whileOn(cpu) / whileOff(cpu),
		producesRate: runs[4][rate] / whileOff(rate),
	}, nil
}

// smallOnOwnBroker runs the row small as its shared broker would, but with more settings. It checks that those have kept an audit log.
func (t *trial) smallOnOwnBroker(ctx context.Context, more map[string]string) (figures, error) {
	if err := t.startAfresh(ctx, 1, false, more); err != nil {
		return nil, err
	}

	f, err := smallShape().produce(ctx, t)
	if err != nil || more == nil {
		return f, err
	}
	ends, err := t.admin.ListEndOffsets(ctx, systopic.AuditLog)
	if events := ends[systopic.AuditLog][0].Offset; err == nil && events < 2 {
		err = fmt.Errorf("the audit log has %d events, and not even those of the start and of the new topic", events)
	}
	return f, err
}
