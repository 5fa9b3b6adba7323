package api

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/audit"
	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/ocsf"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// messageScan is what a request or a response says of resources and errors. It goes by the names of the fields, and takes the values
// of only those that resourceTypeOf knows. So it works for any API, and cannot pick up a secret or a record.
type messageScan struct {
	img *image.Image
	// resources has each that is named once, in order. codes has the first error code that is given for each of them, or 0.
	resources []audit.Resource
	codes     map[audit.Resource]int16
	// wholeError is the code of the message as a whole, and firstError is the first one anywhere.
	wholeError, firstError int16
}

func scanMessage(img *image.Image, message any) *messageScan {
	s := &messageScan{img: img, codes: map[audit.Resource]int16{}}
	s.walk(reflect.ValueOf(message), "", audit.Resource{})
	if code := reflect.ValueOf(message).Elem().FieldByName("ErrorCode"); code.Kind() == reflect.Int16 {
		s.wholeError = int16(code.Int())
	}
	return s
}

// resourceTypeOf returns what a field's texts are the names of, or "".
func resourceTypeOf(parent, field string) string {
	switch field {
	case "Topic", "Topics", "TopicID", "TopicNames", "SubscribedTopicNames":
		return "topic"
	case "Group", "Groups", "GroupID", "GroupIDs":
		return "group"
	case "TransactionalID", "TransactionalIDs":
		return "transactional_id"
	case "Mirror":
		return "mirror"
	case "Subject":
		return "subject"
	case "Name":
		if parent == "Args" {
			return "other"
		}
	}
	return ""
}

// walk looks through the value of the named field, which lies in the part of the message that is about the given resource.
func (s *messageScan) walk(v reflect.Value, name string, about audit.Resource) {
	switch v.Kind() {
	case reflect.Pointer:
		s.walk(v.Elem(), name, about)
	case reflect.Slice:
		if v.Type().Elem().Kind() == reflect.Struct {
			for i := range v.Len() {
				s.walk(v.Index(i), name, about)
			}
		}
	case reflect.Int16:
		if name == "ErrorCode" {
			s.firstError = cmp.Or(s.firstError, int16(v.Int()))
			s.codes[about] = cmp.Or(s.codes[about], int16(v.Int()))
		}
	case reflect.Struct:
		// An error code may come before the name of what it is about.
		for field, value := range v.Fields() {
			if field.Name == "ResourceName" && value.Kind() == reflect.String {
				about = s.add(typedResource(fmt.Sprint(v.FieldByName("ResourceType")), value.String()), about)
			} else if resourceType := resourceTypeOf(name, field.Name); resourceType != "" {
				about = s.addNames(resourceType, value, about)
			}
		}
		for field, value := range v.Fields() {
			if field.IsExported() {
				s.walk(value, field.Name, about)
			}
		}
	}
}

// addNames notes the resources that a field names. It returns the resource that the field's struct is about from now on.
func (s *messageScan) addNames(resourceType string, v reflect.Value, about audit.Resource) audit.Resource {
	v = reflect.Indirect(v)
	switch {
	case v.Kind() == reflect.String:
		return s.add(audit.Resource{Type: resourceType, Name: v.String()}, about)
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.String:
		for i := range v.Len() {
			s.addNames(resourceType, v.Index(i), about)
		}
	case v.Kind() == reflect.Array && !v.IsZero():
		id, _ := v.Interface().([16]byte)
		if topic := s.img.TopicByID(id); topic != nil {
			return s.add(audit.Resource{Type: resourceType, Name: topic.Name}, about)
		}
		return s.add(audit.Resource{Type: "topic_id", Name: base64.RawURLEncoding.EncodeToString(id[:])}, about)
	}
	return about
}

// add returns the resource, or ifUnnamed if it has no name.
func (s *messageScan) add(resource, ifUnnamed audit.Resource) audit.Resource {
	if resource.Name == "" {
		return ifUnnamed
	}
	if _, seen := s.codes[resource]; !seen {
		s.resources, s.codes[resource] = append(s.resources, resource), 0
	}
	return resource
}

// auditMessages records an event for each resource that a request has named. resp is nil if the client was given no outcome.
func (h *Handlers) auditMessages(base audit.Event, img *image.Image, asked *messageScan, resp kmsg.Response) {
	var answered *messageScan
	if resp != nil {
		answered = scanMessage(img, resp)
	}
	if answered != nil && base.Type == audit.Consume {
		// A fetch session reads topics that its requests no longer name.
		for _, resource := range answered.resources {
			asked.add(resource, resource)
		}
	}

	for _, resources := range pairWithGroup(asked.resources, base.Type) {
		e := base
		e.Resources, e.Status = resources, ocsf.StatusUnknown
		if answered != nil {
			code, isListed := answered.codes[cmp.Or(resources[1], resources[0])]
			if !isListed {
				code = answered.firstError
			}
			e.SetCode(cmp.Or(answered.wholeError, code))
		}
		h.Audit.Record(e)
	}
}

// pairWithGroup returns the resources of each event. A request that is about one group names that in the events of its topics.
func pairWithGroup(resources []audit.Resource, eventType audit.Type) (events [][2]audit.Resource) {
	isGroup := func(r audit.Resource) bool { return r.Type == "group" }
	others := slices.DeleteFunc(slices.Clone(resources), isGroup)
	switch {
	case len(resources) == 0 && eventType != audit.Consume:
		return [][2]audit.Resource{{AuditResource(auth.Cluster())}}
	case len(others) > 0 && len(others) == len(resources)-1:
		group := resources[slices.IndexFunc(resources, isGroup)]
		return mapSlice(others, func(r audit.Resource) [2]audit.Resource { return [2]audit.Resource{group, r} })
	}
	return mapSlice(resources, func(r audit.Resource) [2]audit.Resource { return [2]audit.Resource{r} })
}
