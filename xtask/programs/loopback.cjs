// Preloaded into a Node server that has no host option, to keep it off the network.
const { Server } = require("node:net");

const listenAnywhere = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) {
  return listenAnywhere.call(this, Number(port), "127.0.0.1", ...rest);
};
