openapi: 3.0.3
info: {title: Shop, version: 1.0}
servers:
  - url: https://shop.invalid/api
paths:
  /orders/{order-id}:
    parameters:
      - {name: order-id, in: path, required: true, schema: {type: string}}
    get:
      operationId: getOrder
      summary: Read an order.
      parameters:
        - {name: country, in: query, schema: {type: string, enum: [NO, SE], default: SE}}
        - {name: since, in: query, schema: {type: string, format: date, example: 2024-01-31}}
        - {name: "page[size]", in: query, schema: {type: integer, minimum: 0, exclusiveMinimum: true}}
        - {name: order-id, in: query, schema: {type: boolean}}
        - name: where
          in: query
          content:
            application/json:
              schema: {type: object, properties: {paid: {type: boolean}}}
      responses: &answers
        200: {description: Done}
    patch:
      operationId: changeOrder
      requestBody:
        required: true
        content:
          application/xml: {}
          application/merge-patch+json:
            schema: {$ref: "#/components/schemas/Order"}
      responses: *answers
    delete:
      responses: *answers
  /categories:
    post:
      operationId: categories/add
      requestBody: {$ref: "#/components/requestBodies/Category"}
      responses: *answers
  /refunds:
    post:
      operationId: refund
      requestBody:
        required: true
        content:
          application/x-www-form-urlencoded:
            schema:
              type: object
              required: [amount]
              properties:
                amount: {type: integer}
                note: {type: string}
                items: {type: array, items: {type: string}}
                labels: {type: object, additionalProperties: {type: string}}
            encoding:
              labels: {style: deepObject, explode: true}
      responses: *answers
  /claims:
    post:
      operationId: claim
      requestBody:
        required: true
        content:
          multipart/form-data:
            schema:
              type: object
              required: [reason]
              properties:
                reason: {type: string}
                receipt: {$ref: "#/components/schemas/Upload"}
                photos: {type: array, items: {type: string, format: binary}}
                address: {type: object, properties: {city: {type: string}}}
      responses: *answers
  /logo:
    put:
      operationId: setLogo
      requestBody:
        required: true
        content:
          application/octet-stream:
            schema: {$ref: "#/components/schemas/Upload"}
      responses: *answers
  /motto:
    put:
      operationId: setMotto
      requestBody:
        required: true
        content:
          text/plain:
            schema: {type: string}
      responses: *answers
components:
  requestBodies:
    Category:
      required: true
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Category"}
  schemas:
    Upload: {type: string, format: binary}
    Stored:
      type: object
      properties:
        id: {type: string, readOnly: true}
    Order:
      allOf:
        - $ref: "#/components/schemas/Stored"
      type: object
      properties:
        note: {type: string, nullable: true}
        state: {type: string, enum: [open, shut], default: open}
    Category:
      type: object
      required: [id, name]
      properties:
        id: {type: string, readOnly: true}
        name: {type: string}
        children: {type: array, items: {$ref: "#/components/schemas/Category"}}
