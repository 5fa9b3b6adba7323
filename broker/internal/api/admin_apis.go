package api

import "github.com/klamm-mq/klamm/broker/internal/server"

func (h *Handlers) adminAPIs() []server.API {
	return []server.API{}
}
