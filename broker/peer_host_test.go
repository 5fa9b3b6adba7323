package broker

import "testing"

func TestAPeerPortOnEveryInterfaceGoesByItsAdvertisedName(t *testing.T) {
	for _, c := range []struct{ bound, advertised, want string }{
		{":9093", "CONTROLLER://kafka-4:9093", "kafka-4"},
		{"0.0.0.0:9093", "PLAINTEXT://outside:9092,CONTROLLER://kafka-4:9093", "kafka-4"},
		{":9093", "PLAINTEXT://outside:9092", ""},
		{":9093", "CONTROLLER://localhost:9093", ""},
		{":9093", "CONTROLLER://docker-host:49093", ""},
		{"[::]:9093", "CONTROLLER://[fd00::4]:9093", "fd00::4"},
		{"10.0.0.4:9093", "CONTROLLER://kafka-4:9093", ""},
	} {
		static, _, err := Config{NodeID: 4, Peers: "1@kafka-1:9093", Settings: map[string]string{
			"listeners": "PLAINTEXT://:9092,CONTROLLER://" + c.bound, "advertised.listeners": c.advertised,
			"controller.listener.names": "CONTROLLER",
		}}.load()
		if err != nil {
			t.Fatal(err)
		}
		if got := (&Broker{static: static}).advertisedPeerHost(c.bound); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
