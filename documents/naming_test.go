package documents

import "testing"

func TestNamings(t *testing.T) {
	for column, want := range map[string][2]string{
		"CustomerId": {"customerId", "customer_id"}, "customer_id": {"customerId", "customer_id"},
		"CustomerID": {"customerId", "customer_id"}, "HTTPStatus": {"httpStatus", "http_status"},
		"UserIDs": {"userIds", "user_ids"}, "SKU": {"sku", "sku"}, "ORDER_NO": {"orderNo", "order_no"},
		"Line2Text": {"line2Text", "line2_text"}, "_id": {"id", "id"}, "_": {"_", "_"},
	} {
		if got := [2]string{CamelCase.Apply(column), SnakeCase.Apply(column)}; got != want {
			t.Errorf("%s becomes %v, not %v", column, got, want)
		}
	}
}
