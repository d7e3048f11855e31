-- nbdev's "source" links need a repository's address, and are dead until there is one.
function Para(paragraph)
  local link = paragraph.content[1]
  if #paragraph.content == 1 and link.t == "Link" and link.target:find("^/blob/") then
    return {}
  end
end
