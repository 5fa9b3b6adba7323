package protobuf

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/apipb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/fieldmaskpb"
	"google.golang.org/protobuf/types/known/sourcecontextpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"google.golang.org/protobuf/types/known/typepb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const metaFile = "confluent/meta.proto"

// wellKnownFile returns a file of google/protobuf, or nil.
func wellKnownFile(path string) protoreflect.FileDescriptor {
	for _, file := range []protoreflect.FileDescriptor{
		anypb.File_google_protobuf_any_proto,
		apipb.File_google_protobuf_api_proto,
		descriptorpb.File_google_protobuf_descriptor_proto,
		durationpb.File_google_protobuf_duration_proto,
		emptypb.File_google_protobuf_empty_proto,
		fieldmaskpb.File_google_protobuf_field_mask_proto,
		sourcecontextpb.File_google_protobuf_source_context_proto,
		structpb.File_google_protobuf_struct_proto,
		timestamppb.File_google_protobuf_timestamp_proto,
		typepb.File_google_protobuf_type_proto,
		wrapperspb.File_google_protobuf_wrappers_proto,
	} {
		if file.Path() == path {
			return file
		}
	}
	return nil
}

// builtInText returns the text of one of the other files that serializers import without a reference, or "".
func builtInText(path string) string {
	file := func(pkg string, parts ...string) string {
		return `syntax = "proto3"; package ` + pkg + ";" + strings.Join(parts, "")
	}
	switch path {
	case metaFile:
		text := file("confluent", importOf("descriptor"),
			message("Meta", "string doc", "map<string, string> params", "repeated string tags", "repeated Rule rules"),
			message("Rule", "string name", "string doc", "string expr", "string sql"))
		for _, kind := range [][2]string{
			{"File", "file"}, {"Message", "message"}, {"Field", "field"}, {"Enum", "enum"}, {"EnumValue", "enum_value"},
		} {
			text += fmt.Sprintf("extend google.protobuf.%sOptions { Meta %s_meta = 1088; }", kind[0], kind[1])
		}
		return text
	case "confluent/type/decimal.proto":
		return file("confluent.type", message("Decimal", "bytes value", "uint32 precision", "int32 scale"))
	case "confluent/type/variant.proto":
		return file("confluent.type", message("Variant", "bytes metadata", "bytes value"))
	}
	if types := googleTypes()[path]; types != "" {
		return file("google.type", types)
	}
	return ""
}

func googleTypes() map[string]string {
	return map[string]string{
		"google/type/calendar_period.proto": enum("CalendarPeriod",
			"CALENDAR_PERIOD_UNSPECIFIED DAY WEEK FORTNIGHT MONTH QUARTER HALF YEAR"),
		"google/type/color.proto": importOf("wrappers") +
			message("Color", "float red", "float green", "float blue", "google.protobuf.FloatValue alpha"),
		"google/type/date.proto": message("Date", "int32 year", "int32 month", "int32 day"),
		"google/type/datetime.proto": importOf("duration") + `message DateTime {
			int32 year = 1; int32 month = 2; int32 day = 3; int32 hours = 4; int32 minutes = 5; int32 seconds = 6; int32 nanos = 7;
			oneof time_offset { google.protobuf.Duration utc_offset = 8; TimeZone time_zone = 9; } }` +
			message("TimeZone", "string id", "string version"),
		"google/type/dayofweek.proto": enum("DayOfWeek",
			"DAY_OF_WEEK_UNSPECIFIED MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY SUNDAY"),
		"google/type/decimal.proto":  message("Decimal", "string value"),
		"google/type/expr.proto":     message("Expr", "string expression", "string title", "string description", "string location"),
		"google/type/fraction.proto": message("Fraction", "int64 numerator", "int64 denominator"),
		"google/type/interval.proto": importOf("timestamp") +
			message("Interval", "google.protobuf.Timestamp start_time", "google.protobuf.Timestamp end_time"),
		"google/type/latlng.proto": message("LatLng", "double latitude", "double longitude"),
		"google/type/money.proto":  message("Money", "string currency_code", "int64 units", "int32 nanos"),
		"google/type/month.proto": enum("Month",
			"MONTH_UNSPECIFIED JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"),
		"google/type/phone_number.proto": "message PhoneNumber {" + message("ShortCode", "string region_code", "string number") +
			"oneof kind { string e164_number = 1; ShortCode short_code = 2; } string extension = 3; }",
		"google/type/postal_address.proto": message("PostalAddress", "int32 revision", "string region_code", "string language_code",
			"string postal_code", "string sorting_code", "string administrative_area", "string locality", "string sublocality",
			"repeated string address_lines", "repeated string recipients", "string organization"),
		"google/type/quaternion.proto": message("Quaternion", "double x", "double y", "double z", "double w"),
		"google/type/timeofday.proto":  message("TimeOfDay", "int32 hours", "int32 minutes", "int32 seconds", "int32 nanos"),
	}
}

func importOf(wellKnown string) string { return `import "google/protobuf/` + wellKnown + `.proto";` }

// message declares fields with the numbers from 1 on.
func message(name string, fields ...string) string {
	for i := range fields {
		fields[i] += fmt.Sprintf(" = %d;", i+1)
	}
	return "message " + name + " {" + strings.Join(fields, "") + "}"
}

// enum declares values with the numbers from 0 on.
func enum(name, values string) string {
	list := strings.Fields(values)
	for i := range list {
		list[i] += fmt.Sprintf(" = %d;", i)
	}
	return "enum " + name + " {" + strings.Join(list, "") + "}"
}
