// Makes Azurite omit "100 Continue" for a request without a body, as RFC 9110 allows.
//
// The Azure SDK for C++ sends "Expect: 100-continue" with every PUT. If it receives "100 Continue"
// and an error response in one read, it loses part of the error's body, and blocks until the server
// closes the connection. Every deletion can trigger that: Arrow ends one with an empty PUT that
// releases the deleted blob's lease, and the response is 404.
import { ServerResponse } from "node:http";

const { writeContinue } = ServerResponse.prototype;

ServerResponse.prototype.writeContinue = function (callback) {
  if (this.req.headers["content-length"] !== "0") writeContinue.call(this, callback);
};
