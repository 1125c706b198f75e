const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const command = workspace.getConfiguration("hsidsl").get("path");
  client = new LanguageClient("hsidsl", { command, args: ["lsp"] }, { documentSelector: [{ language: "hsi" }] });
  return client.start();
};

exports.deactivate = () => client?.stop();
