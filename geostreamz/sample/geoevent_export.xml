<?xml version="1.0" encoding="UTF-8" standalone="yes"?>
<!-- Made up for geostreamz, in the form of a GeoEvent Server export. The fences are not for navigation. -->
<template productVersion="10.5.1">
  <geoEventServices>
    <geoEventService name="harbor-alerts" description="Fast ships in the channels, and arrivals at the terminals" runningState="STARTED">
      <inputs><input ref="ships-in"/></inputs>
      <outputs><output ref="speeding-out"/><output ref="arrivals-out"/></outputs>
      <nodes>
        <node name="Speeding">
          <processor uri="com.esri.ges.processor/IncidentDetector/10.5.1">
            <properties>
              <property name="incidentName">Speeding</property>
              <property name="incidentType">Cumulative</property>
              <property name="alertType">Warning</property>
              <property name="geometryType">Point</property>
              <property name="expiryTime">600</property>
              <property name="openIncidentCondition">&lt;logicalCondition operator="AND"&gt;&lt;attributeCondition operand="SPEED" operator="&amp;gt;" value="20"/&gt;&lt;spatialCondition operand="GEOMETRY" operator="INSIDE" geofence="channel/.*"/&gt;&lt;/logicalCondition&gt;</property>
              <property name="closeIncidentCondition"></property>
            </properties>
          </processor>
        </node>
        <node name="Arrives">
          <filter>
            <spatialCondition operand="GEOMETRY" operator="ENTER" geofence="terminal/.*"/>
          </filter>
        </node>
        <node name="Speed in kmh">
          <processor uri="com.esri.ges.processor/FieldCalculator/10.5.1">
            <properties>
              <property name="expression">SOG * 1.852</property>
              <property name="resultDestination">New Field</property>
              <property name="newFieldName">kmh</property>
              <property name="newFieldType">Double</property>
              <property name="newGeoEventDefinitionName">ShipWithKmh</property>
            </properties>
          </processor>
        </node>
        <node name="To Arrival">
          <processor uri="com.esri.ges.processor/FieldMapper/10.5.1">
            <properties>
              <property name="inputGeoEventDefinition">ShipWithKmh</property>
              <property name="outputGeoEventDefinition">Arrival</property>
              <property name="inputFields">MMSI,VesselName,BaseDateTime,kmh,Position</property>
              <property name="outputFields">ship,name,arrived,kmh,place</property>
            </properties>
          </processor>
        </node>
      </nodes>
      <flow>
        <from ref="ships-in"><to ref="Speeding"/><to ref="Arrives"/></from>
        <from ref="Speeding"><to ref="speeding-out"/></from>
        <from ref="Arrives"><to ref="Speed in kmh"/></from>
        <from ref="Speed in kmh"><to ref="To Arrival"/></from>
        <from ref="To Arrival"><to ref="arrivals-out"/></from>
      </flow>
    </geoEventService>
    <geoEventService name="arrival-times" description="When each moving ferry will reach St. George" runningState="STARTED">
      <inputs><input ref="ships-in"/></inputs>
      <outputs><output ref="times-out"/></outputs>
      <nodes>
        <node name="Moving ferries">
          <filter>
            <logicalCondition operator="AND">
              <attributeCondition operand="VesselType" operator="=" value="60"/>
              <attributeCondition operand="SPEED" operator="&gt;=" value="1"/>
            </logicalCondition>
          </filter>
        </node>
        <node name="Estimate arrival">
          <processor uri="org.example.harbor/ArrivalEstimator/10.5.1">
            <properties>
              <property name="terminal">St. George</property>
            </properties>
          </processor>
        </node>
      </nodes>
      <flow>
        <from ref="ships-in"><to ref="Moving ferries"/></from>
        <from ref="Moving ferries"><to ref="Estimate arrival"/></from>
        <from ref="Estimate arrival"><to ref="times-out"/></from>
      </flow>
    </geoEventService>
  </geoEventServices>
  <inputs>
    <input name="ships-in">
      <adapter uri="com.esri.ges.adapter.inbound/Text/10.5.1">
        <properties>
          <property name="MessageSeparator">\n</property>
          <property name="AttributeSeparator">,</property>
          <property name="IncomingDataContainsGeoEventDefinition">false</property>
          <property name="CreateFixedGeoEventDefinitions">false</property>
          <property name="ExistingFixedGeoEventDefinitionName">Ship</property>
          <property name="BuildGeometryFromFields">true</property>
          <property name="XGeometryField">LON</property>
          <property name="YGeometryField">LAT</property>
        </properties>
      </adapter>
      <transport uri="com.esri.ges.transport.inbound/File/10.5.1">
        <properties>
          <property name="inputFileFilter">.*\.csv.*</property>
          <property name="inputRecursivelyScan">false</property>
          <property name="inputDeleteFiles">false</property>
        </properties>
      </transport>
    </input>
  </inputs>
  <outputs>
    <output name="speeding-out">
      <adapter uri="com.esri.ges.adapter.outbound/Generic-JSON/10.5.1">
        <properties>
          <property name="mimeType">application/json</property>
        </properties>
      </adapter>
      <transport uri="com.esri.ges.transport.outbound/File/10.5.1">
        <properties>
          <property name="outputBaseFileName">speeding</property>
          <property name="outputFileExtension">json</property>
          <property name="outputFileFrequency">Daily</property>
        </properties>
      </transport>
    </output>
    <output name="arrivals-out">
      <adapter uri="com.esri.ges.adapter.outbound/Generic-JSON/10.5.1">
        <properties>
          <property name="mimeType">application/json</property>
        </properties>
      </adapter>
      <transport uri="com.esri.ges.transport.outbound/File/10.5.1">
        <properties>
          <property name="outputBaseFileName">arrivals</property>
          <property name="outputFileExtension">json</property>
          <property name="outputFileFrequency">Daily</property>
        </properties>
      </transport>
    </output>
    <output name="times-out">
      <adapter uri="com.esri.ges.adapter.outbound/Generic-JSON/10.5.1">
        <properties>
          <property name="mimeType">application/json</property>
        </properties>
      </adapter>
      <transport uri="com.esri.ges.transport.outbound/File/10.5.1">
        <properties>
          <property name="outputBaseFileName">times</property>
          <property name="outputFileExtension">json</property>
          <property name="outputFileFrequency">Daily</property>
        </properties>
      </transport>
    </output>
  </outputs>
  <geoEventDefinitions>
    <geoEventDefinition name="Ship" owner="harbor">
      <fieldDefinitions>
        <fieldDefinition name="BaseDateTime" type="Date" cardinality="One">
          <fieldDefinitionTag><name>TIME_START</name></fieldDefinitionTag>
        </fieldDefinition>
        <fieldDefinition name="LON" type="Double" cardinality="One"/>
        <fieldDefinition name="LAT" type="Double" cardinality="One"/>
        <fieldDefinition name="MMSI" type="String" cardinality="One">
          <fieldDefinitionTag><name>TRACK_ID</name></fieldDefinitionTag>
        </fieldDefinition>
        <fieldDefinition name="SOG" type="Double" cardinality="One">
          <fieldDefinitionTag><name>SPEED</name></fieldDefinitionTag>
        </fieldDefinition>
        <fieldDefinition name="COG" type="Double" cardinality="One"/>
        <fieldDefinition name="Heading" type="Double" cardinality="One"/>
        <fieldDefinition name="VesselName" type="String" cardinality="One"/>
        <fieldDefinition name="IMO" type="String" cardinality="One"/>
        <fieldDefinition name="CallSign" type="String" cardinality="One"/>
        <fieldDefinition name="VesselType" type="Integer" cardinality="One"/>
        <fieldDefinition name="Status" type="Integer" cardinality="One"/>
        <fieldDefinition name="Length" type="Double" cardinality="One"/>
        <fieldDefinition name="Width" type="Double" cardinality="One"/>
        <fieldDefinition name="Draft" type="Double" cardinality="One"/>
        <fieldDefinition name="Cargo" type="Integer" cardinality="One"/>
        <fieldDefinition name="TranscieverClass" type="String" cardinality="One"/>
        <fieldDefinition name="ETA" type="String" cardinality="One"/>
        <fieldDefinition name="Position" type="Geometry" cardinality="One">
          <fieldDefinitionTag><name>GEOMETRY</name></fieldDefinitionTag>
        </fieldDefinition>
      </fieldDefinitions>
    </geoEventDefinition>
    <geoEventDefinition name="Arrival" owner="harbor">
      <fieldDefinitions>
        <fieldDefinition name="ship" type="String" cardinality="One">
          <fieldDefinitionTag><name>TRACK_ID</name></fieldDefinitionTag>
        </fieldDefinition>
        <fieldDefinition name="name" type="String" cardinality="One"/>
        <fieldDefinition name="arrived" type="Date" cardinality="One">
          <fieldDefinitionTag><name>TIME_START</name></fieldDefinitionTag>
        </fieldDefinition>
        <fieldDefinition name="kmh" type="Double" cardinality="One"/>
        <fieldDefinition name="place" type="Geometry" cardinality="One">
          <fieldDefinitionTag><name>GEOMETRY</name></fieldDefinitionTag>
        </fieldDefinition>
      </fieldDefinitions>
    </geoEventDefinition>
    <geoEventDefinition name="Tide" owner="harbor">
      <fieldDefinitions>
        <fieldDefinition name="station" type="String" cardinality="One">
          <fieldDefinitionTag><name>TRACK_ID</name></fieldDefinitionTag>
        </fieldDefinition>
        <fieldDefinition name="measured" type="Date" cardinality="One">
          <fieldDefinitionTag><name>TIME_START</name></fieldDefinitionTag>
        </fieldDefinition>
        <fieldDefinition name="level" type="Float" cardinality="One"/>
      </fieldDefinitions>
    </geoEventDefinition>
  </geoEventDefinitions>
  <tags>
    <tag><name>SPEED</name><description>Speed over ground, in knots</description><types><type>Double</type></types></tag>
  </tags>
  <geofences>
    <geofence category="terminal" name="Pier 11" active="true">
      <geometries>{"rings":[[[-74.0089,40.699],[-74.0089,40.7052],[-74.0005,40.7052],[-74.0005,40.699],[-74.0089,40.699]]],"spatialReference":{"wkid":4326}}</geometries>
    </geofence>
    <geofence category="terminal" name="St. George" active="true">
      <geometries>{"rings":[[[-74.0765,40.6405],[-74.0765,40.6525],[-74.059,40.6525],[-74.059,40.6405],[-74.0765,40.6405]]],"spatialReference":{"wkid":4326}}</geometries>
    </geofence>
    <geofence category="channel" name="Hudson River" active="true">
      <geometries>{"rings":[[[-74.031,40.706],[-74.031,40.749],[-74.013,40.749],[-74.013,40.706],[-74.031,40.706]]],"spatialReference":{"wkid":4326}}</geometries>
    </geofence>
    <geofence category="channel" name="Corlears Hook" active="true">
      <geometries>{"rings":[[[-73.9885,40.7052],[-73.9885,40.7205],[-73.9655,40.7205],[-73.9655,40.7052],[-73.9885,40.7052]]],"spatialReference":{"wkid":4326}}</geometries>
    </geofence>
  </geofences>
</template>
