package api

import "github.com/klamm-mq/klamm/broker/internal/server"

func (h *Handlers) groupAPIs() []server.API {
	return []server.API{}
}
